# A thin front: a project that depends on Sexton needs only `rebar3 compile`.

CARGO := sh scripts/cargo
export ERL_EPMD_ADDRESS := 127.0.0.1

.PHONY: all tools test suites docs dist lint dialyzer shell demo bench bench-docs sim soak clean

all: tools
	rebar3 compile

tools:
	@sh scripts/install-tools

test: all
	cargo test --locked --package sexton_core --package sexton_sim
	cargo test --locked --profile fuzz --package sexton_fuzz
	$(CARGO) test --locked --package sexton_rocks
	rebar3 ct --dir test

# The suites without rebar3. OTP=dir runs them on the Erlang/OTP that is installed there.
suites:
	PATH="$(if $(OTP),$(OTP)/bin:)$$PATH" sh scripts/run-suites $(ARGS)

docs: all
	rebar3 edoc

dist: tools
	@sh scripts/dist _build

lint: all
	cargo fmt --all --check
	$(CARGO) clippy --locked --package sexton_nif --package sexton_rocks --package sexton_core --all-targets -- --deny warnings
	cargo clippy --locked --package sexton_core --package sexton_sim --package sexton_fuzz --all-targets -- --deny warnings
	rebar3 as lint do compile, xref
	rebar3 as lint_tests do compile, xref

dialyzer: all
	rebar3 dialyzer

shell: all
	erl -pa _build/default/lib/sexton/ebin

SEXTON_EBIN ?= _build/default/lib/sexton/ebin

# $(call compile,directory,sources) leaves no module behind whose source has gone.
compile = rm -rf $(1)/ebin && mkdir -p $(1)/ebin && erlc -Werror -o $(1)/ebin test/sexton_nodes.erl $(2)
run = erl +Bd -noshell -pa $(abspath $(SEXTON_EBIN) $(1)/ebin) -s $(2) main

# FROM=dir loads another tree than the installed OTP's.
demo: all
	@$(call compile,_build/demo,demo/*.erl)
	@dir=$$(mktemp -d) && trap 'rm -rf "$$dir"' EXIT && trap 'exit 130' HUP INT TERM && \
		DEMO_DIR="$$dir" FROM="$(FROM)" $(call run,_build/demo,demo)

ROWS ?= $(if $(QUICK),20000,1000000)
TRIALS ?= $(if $(QUICK),1,3)
BENCH_DIR ?= _build/bench
RESULTS ?= $(wildcard $(BENCH_DIR)/results/*.json)
BENCH_HELPERS = bondy_frames quorum_model sexton_cluster sexton_files sexton_observer sexton_os
BENCH_SOURCES = $(BENCH_HELPERS:%=test/%.erl) test/bench/*.erl

# QUICK=1 takes a few minutes. ONLY=read,open chooses suites or cases, and ONLY=-scale leaves one out.
bench: all
	@$(call compile,$(BENCH_DIR),$(BENCH_SOURCES))
	@ROWS=$(ROWS) TRIALS=$(TRIALS) ONLY="$(ONLY)" BENCH_DIR=$(abspath $(BENCH_DIR)) $(call run,$(BENCH_DIR),bench)

# Publishes each case's newest result for this many ROWS.
bench-docs: tools
	@$(call compile,$(BENCH_DIR)/docs,$(BENCH_SOURCES))
	@ROWS=$(ROWS) RESULTS="$(RESULTS)" $(call run,$(BENCH_DIR)/docs,bench_docs)

SEEDS ?= 100000

sim:
	cargo run --locked --release --package sexton_sim -- 0 $(SEEDS)

comma := ,
SOAKED = $(patsubst test/%_SUITE.erl,%,$(shell grep -l quick_or_long test/*_SUITE.erl)) files fuzz

# The long form of each test that has one. ONLY=crash,fuzz chooses.
soak: all
	@set -e; for name in $(or $(subst $(comma), ,$(ONLY)),$(SOAKED)); do \
		case $$name in \
			files) SOAK=1 $(CARGO) test --locked --package sexton_rocks --test damage ;; \
			fuzz) for target in frame event snapshot row; do sh scripts/fuzz $$target; done ;; \
			*) SOAK=1 rebar3 ct --suite test/$${name}_SUITE ;; \
		esac; \
	done

clean:
	rm -rf _build target priv
