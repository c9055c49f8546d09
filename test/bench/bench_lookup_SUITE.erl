%% Reads on one node.
-module(bench_lookup_SUITE).

-export([all/0, read/1, open/1]).

-define(STORES, [bench_sexton, bench_mnesia]).
-define(BUDGET, 340000000).

all() -> [read, open].

read(_Config) ->
    Row = #{
        label => ["read, memory_budget ", bench_table:figure(bytes, ?BUDGET)],
        unit => seconds,
        target => 2,
        note => "Every row is read once to warm up, then timed in another order. The time includes checking the value."
    },
    bench:compare(Row, ?STORES, fun(Store) ->
        bench_trial:loaded(Store, 1, #{memory_budget => ?BUDGET}, fun([Node]) ->
            bench_trial:on(Node, Store, fun(Table) ->
                _ = read_all(Store, Table, lists:seq(1, bench:rows())),
                read_all(Store, Table, bench_rows:shuffled(bench:rows())) / bench:rows()
            end)
        end)
    end).

read_all(Store, Table, Ids) ->
    Read = fun Store:read/2,
    Block = bench_rows:block(Ids),
    bench_timing:seconds(fun() -> bench_rows:each(fun(Key, Value) -> Value = Read(Table, Key), ok end, Block) end).

open(_Config) ->
    Note = "In a new VM, so both load their code on the clock. The files are in the page cache.",
    bench:compare(#{label => "open to first read", unit => seconds, target => 10, note => Note}, ?STORES, fun(Store) ->
        bench_trial:stopped(Store, 1, fun([Node]) ->
            Dir = bench_trial:dir(Node),
            {Key, Value} = bench_rows:row(bench:rows()),
            Open = fun() ->
                ok = Store:start(Dir, [Node], #{}),
                ok = Store:ready([Node]),
                Store:read(Store:table(), Key)
            end,
            {Seconds, Value} = sexton_nodes:call(Node, bench_timing, timed, [Open]),
            Seconds
        end)
    end).
