%% One of three members is stopped while 1,000 keys are overwritten as many times in all as there are rows.
-module(bench_rejoin_SUITE).

-export([all/0, rejoin_plain/1, rejoin_versioned/1]).

-define(KEYS, 1000).
-define(DELETED, 100).
-define(ALLOWANCE, 3).
-define(QUIET_MILLIS, 1500).

all() -> [rejoin_plain, rejoin_versioned].

rejoin_plain(_Config) -> rejoin("plain", #{}, []).

rejoin_versioned(_Config) ->
    rejoin("versioned", #{versions => #{r => 2}}, [{versions, "versions kept", count, ?ALLOWANCE * ?KEYS}]).

rejoin(Kind, Table, More) ->
    Options = #{tables => #{rows => Table}, reclaim_interval => 1000},
    Trials = bench:trials(fun() -> bench_trial:empty(bench_sexton, 3, Options, fun(N) -> trial(N, Options) end) end),
    Bytes = ?ALLOWANCE * ?KEYS * bench_rows:row_bytes(),
    Figures = More ++ [
        {history, "records of history kept", count, ?ALLOWANCE * ?KEYS},
        {held, "history kept", bytes, Bytes},
        {traffic, "traffic of the rejoin", bytes, Bytes}
    ],
    Note =
        "1,000 keys are overwritten once for each row and 100 are deleted, with `reclaim_interval` 1 s. What is kept is"
        " the most on either running member. Traffic is both ways on all of the third's sockets, until it has synced.",
    Row = fun(Key, What, Unit) ->
        #{key => Key, label => ["A member away, ", Kind, " table: ", What], unit => Unit, note => Note}
    end,
    Limited = [(Row(Key, What, Unit))#{limit => Limit} || {Key, What, Unit, Limit} <- Figures],
    bench:bounds(Limited ++ [Row(time, "time of the rejoin", seconds)], Trials).

trial([A, B, Away] = Nodes, Options) ->
    Writes = max(?KEYS, bench:rows()),
    ok = bench_trial:on(A, bench_sexton, fun(Table) ->
        ok = bench_work:load(bench_sexton, Table, 1, ?KEYS + ?DELETED),
        bench_sexton:settle(Table)
    end),
    ok = sexton_nodes:stop(Away),
    ok = bench_trial:on(A, bench_sexton, fun(Table) ->
        ok = bench_work:bury(bench_sexton, Table, ?KEYS + 1, ?KEYS + ?DELETED),
        Overwrite = fun(Ns) -> bench_sexton:put_many(Table, lists:map(fun overwrite/1, Ns)) end,
        ok = bench_rows:stream(Overwrite, 1, Writes - 1),
        {Key, Value} = overwrite(Writes),
        sexton:put(Table, bench_sexton:realm(), Key, Value, #{w => 2, timeout => 600000})
    end),
    Kept = bench_timing:steady(?QUIET_MILLIS, fun() ->
        maps:merge_with(fun(_, One, Other) -> max(One, Other) end, kept(A, Away, Options), kept(B, Away, Options))
    end),
    ok = bench_trial:boot(Away, Nodes),
    Seconds = bench_timing:seconds(fun() ->
        ok = sexton_nodes:call(Away, bench_sexton, start, [bench_trial:dir(Away), Nodes, Options]),
        ok = sexton_nodes:call(Away, bench_sexton, ready, [Nodes]),
        sexton_nodes:until(fun() -> sexton_nodes:call(A, sexton, sync, [bench_sexton:db()]) =:= ok end)
    end),
    Traffic = sexton_cluster:traffic(Away),
    Expected = lists:sort([overwrite(N) || N <- lists:seq(Writes - ?KEYS + 1, Writes)]),
    [Expected = lists:reverse(bench_trial:on(Node, bench_sexton, fun own_rows/1)) || Node <- Nodes],
    Kept#{traffic => Traffic, time => Seconds}.

overwrite(N) ->
    {bench_rows:key(N rem ?KEYS + 1), element(2, bench_rows:row(N))}.

kept(Node, Away, #{tables := #{rows := Options}}) ->
    #{Away := #{held_bytes := Held}} = bench_sexton:status(Node, members),
    Versions = bench_trial:on(Node, bench_sexton, fun(Table) ->
        Of = fun(Id) -> {ok, All} = sexton:versions(Table, bench_sexton:realm(), bench_rows:key(Id)), length(All) end,
        lists:sum([Of(Id) || is_map_key(versions, Options), Id <- lists:seq(1, ?KEYS + ?DELETED)])
    end),
    #{history => bench_sexton:status(Node, history), held => Held, versions => Versions}.

%% Without a quorum, which would bring a member up to date.
own_rows(Table) ->
    Add = fun({Key, Value, _}, Rows) -> [{Key, Value} | Rows] end,
    {ok, Rows} = sexton:fold(Table, bench_sexton:realm(), <<>>, infinity, Add, [], #{r => 1}),
    Rows.
