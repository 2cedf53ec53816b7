// Package edge puts real nodes through the faults that an unattended device meets.
package edge
