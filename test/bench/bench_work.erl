%% Workloads that more than one suite runs.
-module(bench_work).

-export([puts/5, puts_note/0, put_row/3, latency_rows/3]).

-define(SECONDS, 2).

%% The rate at which callers on the first node put new rows after the `Held' that are there. Checks every node.
puts(Store, [First | _] = Nodes, Function, Callers, Held) ->
    {Count, Rate} = bench_trial:on(First, Store, fun(Table) ->
        Put = fun Store:Function/3,
        _ = bench_rows:row(1),
        bench_timing:callers(Callers, ?SECONDS, fun(N) -> put_row(Put, Table, Held + N) end)
    end),
    ok = bench_trial:check(Store, Nodes, lists:seq(1, Held + Count)),
    Rate.

puts_note() ->
    lists:concat(["New rows are put for ", ?SECONDS, " s"]).

put_row(Put, Table, Id) ->
    {Key, Value} = bench_rows:row(Id),
    Put(Table, Key, Value).

%% A writer that is held up makes no puts meanwhile, so the p99 alone could hide one long stall.
latency_rows(During, Writers, Trials) ->
    Fewest = lists:min([length(Times) || Times <- Trials]),
    Note = lists:concat([Writers, "; at least ", Fewest, " puts were timed in each trial."]),
    P99 = #{label => "durable put during " ++ During ++ ", p99", unit => seconds, limit => 0.010, note => Note},
    bench:bound(P99, [bench_timing:percentile(99, Times) || Times <- Trials]),
    bench:bound(#{label => "  the slowest of them", unit => seconds}, [lists:max(Times) || Times <- Trials]).
