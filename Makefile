PREFIX ?= /usr/local
export PATH := $(PATH):$(HOME)/.cargo/bin:/usr/sbin:/sbin

.PHONY: build demo install test test-all lint

build:
	@scripts/setup build
	cargo build --release --locked

demo: build
	@scripts/setup demo
	@scripts/demo

install: build
	install -D -m 755 target/release/wiresum $(DESTDIR)$(PREFIX)/bin/wiresum

test:
	@scripts/setup build demo
	cargo test --workspace --locked --no-fail-fast

# Adds the slow tests, and the demo as a user runs it.
test-all: test demo
	cargo test --workspace --locked --no-fail-fast --tests -- --ignored

# clang compiles the XDP programs with warnings as errors in every build.
lint:
	@scripts/setup build demo lint
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	mpicc -fsyntax-only -Wall -Wextra -Werror bench/src/allreduce/mpi.c
	shellcheck .ci/run scripts/* bench/src/allreduce/agent.sh
