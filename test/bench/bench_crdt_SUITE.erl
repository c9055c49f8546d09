%% What one operation costs on a large cell, against a small one.
-module(bench_crdt_SUITE).

-export([all/0, aw_set/1, aw_map/1]).

-define(LARGE, 100000).
-define(SMALL, 100).
-define(PAIRS, 500).
-define(REALM, <<"r">>).
-define(KEY, <<"cell">>).

all() -> [aw_set, aw_map].

aw_set(_Config) -> compare(aw_set, fun(Entry) -> {add, Entry} end).

aw_map(_Config) -> compare(aw_map, fun(Entry) -> {put, Entry, Entry} end).

compare(Crdt, Add) ->
    [Large, Small] = bench:trials([?LARGE, ?SMALL], fun(Size) ->
        bench_trial:empty(bench_sexton, 2, #{}, fun(Nodes) -> trial(Nodes, Crdt, Add, Size) end)
    end),
    Note = "Two members; 500 durable adds, each followed by a remove. Bytes are counted on the socket, `w => all`.",
    [
        bench:bound(
            #{
                label => lists:concat(["An operation on an `", Crdt, "` of 100,000 against 100, ", Cost]),
                unit => times,
                limit => 1.5,
                note => Note
            },
            lists:zipwith(fun erlang:'/'/2, bench:pick(Cost, Large), bench:pick(Cost, Small))
        )
     || Cost <- [time, bytes]
    ].

trial([Writer, Peer] = Nodes, Crdt, Add, Size) ->
    Db = bench_sexton:db(),
    Time = sexton_nodes:call(Writer, fun() ->
        {ok, Table} = sexton:open_table(Db, Crdt, #{crdt => Crdt}),
        [ok = sexton:apply_async(Table, ?REALM, ?KEY, Add(entry(N))) || N <- lists:seq(1, Size)],
        ok = sexton:await(Table),
        ok = bench_sexton:settle(Table),
        Seconds = bench_timing:seconds(fun() -> churn(Table, Add, Size, #{}) end),
        ok = sexton:sync(Db),
        Seconds
    end),
    Before = sexton_cluster:traffic(Peer),
    %% Waiting for the peer keeps operations from sharing a frame.
    ok = sexton_nodes:call(Writer, fun() -> churn({Db, Crdt}, Add, Size + ?PAIRS, #{w => all}) end),
    Costs = #{time => Time, bytes => sexton_cluster:traffic(Peer) - Before},
    Expected = lists:sort([entry(N) || N <- lists:seq(1, Size)]),
    [true = sexton_nodes:call(Node, fun() -> entries({Db, Crdt}) end) =:= Expected || Node <- Nodes],
    Costs.

%% Leaves the cell at its size.
churn(Table, Add, After, Options) ->
    Ops = [Op || N <- lists:seq(After + 1, After + ?PAIRS), Op <- [Add(entry(N)), {rmv, entry(N)}]],
    lists:foreach(fun(Op) -> ok = sexton:apply(Table, ?REALM, ?KEY, Op, Options) end, Ops).

entry(N) ->
    bench_rows:key(N).

entries(Table) ->
    {ok, {Value, _}} = sexton:read(Table, ?REALM, ?KEY),
    lists:sort(if is_map(Value) -> maps:keys(Value); true -> Value end).
