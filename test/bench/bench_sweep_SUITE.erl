%% Reclamation on one node.
-module(bench_sweep_SUITE).

-export([all/0, reclaim/1, reclaim_latency/1]).

-define(BY_HAND, #{reclaim_interval => infinity}).

all() -> [reclaim, reclaim_latency].

%% One table is swept three times, with more tombstones each time.
reclaim(_Config) ->
    {Few, Half} = {min(1000, bench:rows() div 10), bench:rows() div 2},
    Row = fun(Dead, Target) ->
        #{
            key => Dead,
            label => ["`reclaim`, ", bench_table:figure(count, Dead), " tombstones"],
            unit => seconds,
            peers => [{bench_mnesia, Target}, bench_leveled],
            note => "The peers select the rows that are marked as deleted, and delete them. mnesia then syncs its log."
        }
    end,
    Rows = [(Row(Half, 10))#{headline => "Reclaiming half of the rows"}, Row(Few, 20), Row(0, 100)],
    bench:compare(Rows, fun(Store) ->
        bench_trial:loaded(Store, 1, ?BY_HAND, fun([Node]) ->
            Figures = bench_trial:on(Node, Store, fun(Table) ->
                Sweep = fun(Dead, Gone) ->
                    Dead > 0 andalso (ok = bench_work:bury(Store, Table, Gone + 1, Gone + Dead)),
                    {Seconds, Dead} = bench_timing:timed(fun() -> Store:sweep(Table) end),
                    {{Dead, Seconds}, Gone + Dead}
                end,
                %% The second empty sweep counts, so that no code is loaded on the clock.
                maps:from_list(element(1, lists:mapfoldl(Sweep, 0, [0, 0, Few, Half])))
            end),
            ok = bench_trial:check(Store, [Node], [{Few + Half + 1, bench:rows()}]),
            Figures
        end)
    end).

reclaim_latency(_Config) ->
    Rows = bench:rows(),
    Dead = Rows div 2,
    Trials = bench:trials(fun() ->
        bench_trial:loaded(bench_sexton, 1, ?BY_HAND, fun([Node]) ->
            Times = bench_trial:on(Node, bench_sexton, fun(Table) ->
                ok = bench_work:bury(bench_sexton, Table, 1, Dead),
                Writer = bench_work:start_writer(Table, Rows, 0),
                Dead = bench_sexton:sweep(Table),
                bench_timing:stop_writer(Writer)
            end),
            ok = bench_trial:check(bench_sexton, [Node], [{Dead + 1, Rows + length(Times)}]),
            Times
        end)
    end),
    bench_work:latency_rows("a sweep", "One writer, while half of the rows are reclaimed", Trials).
