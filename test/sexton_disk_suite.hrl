%% The callbacks of a suite whose three nodes have the disks of `sexton_disk'.
%% It defines functions, so it comes after the suite's `-import's.
-include("sexton_test.hrl").

%% So little that RocksDB flushes and compacts all the time.
-define(SMALL, #{memory_budget => 8 bsl 20}).

suite() -> [{timetrap, {minutes, sexton_case:quick_or_long(3, 30)}}].

init_per_suite(Config) ->
    case os:type() of
        {unix, linux} -> sexton_disk:install(Config), sexton_cluster:start(disterl, 3, Config);
        _ -> {skip, "the failing disk needs Linux"}
    end.

end_per_suite(Config) ->
    sexton_disk:uninstall(),
    sexton_cluster:stop(Config).

init_per_testcase(_Case, Config) ->
    sexton_cluster:begin_case(Config),
    lists:foreach(fun sexton_disk:attach/1, ?config(nodes, Config)),
    Config.

end_per_testcase(_Case, Config) ->
    sexton_cluster:end_case(Config).
