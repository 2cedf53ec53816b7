// Package e2e holds the end-to-end tests that run on every change. They need root and `make tools build`.
package e2e
