%% The callbacks of a suite whose cases share `?NODES' nodes, three by default, over Erlang distribution.
%% It defines functions, so it comes after the suite's `-import's.
-include_lib("common_test/include/ct.hrl").
-include_lib("stdlib/include/assert.hrl").

-ifndef(NODES).
-define(NODES, 3).
-endif.

%% The realm that `sexton_cluster' writes to.
-define(R, <<"r">>).
-define(HOUR, 3600000).
-define(YEAR, (365 * 24 * ?HOUR)).

suite() -> [{timetrap, {minutes, 2}}].

init_per_suite(Config) -> sexton_cluster:start(disterl, ?NODES, Config).
end_per_suite(Config) -> sexton_cluster:stop(Config).
init_per_testcase(_Case, Config) -> sexton_cluster:begin_case(Config).
end_per_testcase(_Case, Config) -> sexton_cluster:end_case(Config).
