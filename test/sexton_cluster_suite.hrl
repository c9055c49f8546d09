%% The callbacks of a suite whose cases run on `?NODES' nodes over Erlang distribution, and may each take `?MINUTES'.
%% They share the nodes, unless `FRESH_NODES' is defined.
%% It defines functions, so it comes after the suite's `-import's.
-include("sexton_test.hrl").

-ifndef(NODES).
-define(NODES, 3).
-endif.

-ifndef(MINUTES).
-define(MINUTES, 2).
-endif.

suite() -> [{timetrap, {minutes, ?MINUTES}}].

init_per_suite(Config) -> sexton_cluster:start(disterl, ?NODES, Config).
end_per_suite(Config) -> sexton_cluster:stop(Config).
init_per_testcase(_Case, Config) -> sexton_cluster:begin_case(Config).

-ifdef(FRESH_NODES).
end_per_testcase(_Case, Config) -> sexton_cluster:end_case_and_stop(Config).
-else.
end_per_testcase(_Case, Config) -> sexton_cluster:end_case(Config).
-endif.
