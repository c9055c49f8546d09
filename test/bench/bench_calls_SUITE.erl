%% Every public call, on each CRDT, against what its work should cost.
%%
%% A call's work is counted in units, each timed on the same database by the plainest call that does it.
-module(bench_calls_SUITE).

-export([all/0, calls_memory/1, calls_disk/1, calls_cluster/1, calls_partisan/1]).

-define(BY_HAND, #{reclaim_interval => infinity}).
-define(FEWEST_RUNS, 3).
-define(MOST_RUNS, 500).
-define(SECONDS, 0.02).

all() -> [calls_memory, calls_disk, calls_cluster, calls_partisan].

calls_memory(_Config) ->
    bench_trial:empty(bench_sexton, 1, maps:put(storage, memory, ?BY_HAND), calls(memory, "in memory")).

calls_disk(_Config) -> bench_trial:empty(bench_sexton, 1, ?BY_HAND, calls(disk, "on disk")).

calls_cluster(_Config) -> bench_trial:connected(disterl, 3, ?BY_HAND, calls(cluster, "3 members")).

calls_partisan(_Config) -> bench_trial:connected(partisan, 3, ?BY_HAND, calls(cluster, "Partisan")).

calls(Setting, Where) ->
    fun([Node | _]) ->
        Spare = bench_trial:dir(spare),
        {Units, Times} = sexton_nodes:call(Node, fun() ->
            Large = max(1000, bench:rows() div 100),
            Costs = maps:from_list([{Unit, time(Call) / Count} || {Unit, Count, Call} <- bench_calls:units(Large)]),
            Groups = bench_calls:groups(Setting, Large, Spare),
            {Costs, [{Label, Work, time(Call)} || Group <- Groups, {Label, Work, Call} <- Group()]}
        end),
        [
            bench:bound(#{label => [Label, "; ", Where], unit => seconds, baseline => cost(Work, Units)}, [Seconds])
         || {Label, Work, Seconds} <- Times
        ]
    end.

cost(Work, Units) ->
    lists:sum([Count * map_get(Unit, Units) || {Unit, Count} <- maps:to_list(Work)]).

%% The median of several runs, each given its number. With a pair, the first prepares the run, off the clock.
time({Prepare, Call}) ->
    ok = sexton:sync(bench_sexton:db()),
    bench_timing:median(runs(Prepare, Call, 1, erlang:monotonic_time(millisecond) + ?SECONDS * 1000));
time(Call) ->
    time({fun(N) -> N end, Call}).

runs(Prepare, Call, N, Deadline) ->
    Prepared = Prepare(N),
    {Seconds, _} = bench_timing:stopwatch(fun() -> Call(Prepared) end),
    case N >= ?MOST_RUNS orelse (N >= ?FEWEST_RUNS andalso erlang:monotonic_time(millisecond) > Deadline) of
        true -> [Seconds];
        false -> [Seconds | runs(Prepare, Call, N + 1, Deadline)]
    end.
