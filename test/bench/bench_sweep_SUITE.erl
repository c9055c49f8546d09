%% Reclamation on one node.
-module(bench_sweep_SUITE).

-export([all/0, sweep_dense/1, sweep_sparse/1, sweep_none/1, sweep_latency/1]).

all() -> [sweep_dense, sweep_sparse, sweep_none, sweep_latency].

sweep_dense(_Config) -> compare(bench:rows() div 2, 10).

sweep_sparse(_Config) -> compare(min(1000, bench:rows() div 10), 20).

sweep_none(_Config) -> compare(0, 100).

compare(Dead, Target) ->
    Row = #{
        label => lists:concat(["reclaim, ", Dead, " tombstones among ", bench:rows() - Dead]),
        unit => seconds,
        target => Target,
        note => "mnesia selects the rows marked as deleted, deletes them, and syncs its log if there were any."
    },
    bench:compare(Row, [bench_sexton, bench_mnesia], fun(Store) ->
        with_tombstones(Store, Dead, fun(Table) ->
            {Seconds, Dead} = bench_timing:timed(fun() -> Store:sweep(Table) end),
            {Seconds, 0}
        end)
    end).

sweep_latency(_Config) ->
    Rows = bench:rows(),
    Dead = Rows div 2,
    [Trials] = bench:trials([bench_sexton], fun(Store) ->
        with_tombstones(Store, Dead, fun(Table) ->
            Put = fun(N) -> bench_work:put_row(fun Store:put/3, Table, Rows + N) end,
            Writer = bench_timing:start_writer(Put, fun(_) -> ok end),
            Dead = Store:sweep(Table),
            Times = bench_timing:stop_writer(Writer),
            {Times, length(Times)}
        end)
    end),
    bench_work:latency_rows("a sweep", lists:concat(["One writer, while ", Dead, " tombstones go"]), Trials).

%% `Sweep' gives its figure, and the number of rows that it added.
with_tombstones(Store, Dead, Sweep) ->
    bench_trial:loaded(Store, 1, #{reclaim_interval => infinity}, fun([Node]) ->
        {Figure, Added} = bench_trial:on(Node, Store, fun(Table) ->
            %% An empty sweep first, so that no code is loaded on the clock.
            0 = Store:sweep(Table),
            ok = bench_rows:each(fun(Key, _) -> Store:bury(Table, Key) end, bench_rows:block(1, Dead)),
            ok = Store:await(Table),
            Sweep(Table)
        end),
        ok = bench_trial:check(Store, [Node], lists:seq(Dead + 1, bench:rows() + Added)),
        Figure
    end).
