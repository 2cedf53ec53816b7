# The text after "##" is a target's line in `make help`. More targets are in mk/.

export GOFLAGS := -trimpath -buildvcs=false
export CGO_ENABLED := 0

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
# The lab's packages are left out of the race run, which would compile all of client-go a second time.
UNIT_PACKAGES = $(shell go list ./... | grep -v '/k3join/test/') ./test/supervisor
LINT_PACKAGES ?= ./...
# Each lab is a whole cluster, so packages take turns.
LAB_TEST = go test -count=1 -p=1 -vet=off

.PHONY: help build lint test test-unit test-e2e test-long demo clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

-include mk/*.mk

build: ## Build a static bin/k3join
	go build -ldflags '-s -w -X main.version=$(VERSION)' -o bin/k3join ./cmd/agent

lint: lint-tools ## Run golangci-lint, which includes go vet, and shellcheck
	$(TOOLS)/golangci-lint run $(LINT_PACKAGES)
	git ls-files -z --cached --others --exclude-standard '*.sh' .ci/run | xargs -0 shellcheck

test: test-unit test-e2e ## Set up, then run the unit and end-to-end tests

test-unit: ## Run the unit tests with the race detector
	CGO_ENABLED=1 go test -race -vet=off $(UNIT_PACKAGES)
	go test -vet=off -run=RefusedDial ./pkg/tunnel

ifeq ($(shell id -u),0)
# As root, some unit tests use the host packages.
test-unit: tools
test-e2e: tools build ## Run real nodes in the lab (root; ARGS='-run Name -v' picks tests)
	$(LAB_TEST) -short -timeout=20m ./test/lab ./test/e2e $(ARGS)
else
test-e2e:
	@echo 'Skipped the end-to-end tests in test/lab and test/e2e: they need root.'
endif

test-long: tools build ## Run the slow end-to-end suites (root)
	$(LAB_TEST) -timeout=2h ./test/lab $(if $(wildcard test/long),./test/long/...) $(ARGS)

demo: node-tools build ## Join a node to a throwaway cluster (root; STAY=1 keeps it up)
	go build -o bin/demo ./test/demo
	@bin/demo $(if $(STAY),-stay)

clean: ## Remove what was built in this checkout
	rm -rf bin dist
