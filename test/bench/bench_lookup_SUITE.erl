%% Reads on one node.
-module(bench_lookup_SUITE).

-export([all/0, read/1, read_uncached/1, fold/1, open/1]).

-define(BUDGET, 340000000).
-define(LEAST_BUDGET, 1 bsl 20).

all() -> [read, read_uncached, fold, open].

read(_Config) ->
    Label = "`read`, `memory_budget` " ++ bench_table:figure(bytes, ?BUDGET),
    Note = "Sexton reads every row once to warm up. Scattered rows are then read once each, and checked on the clock.",
    [Mean, P99] = read_rows(Label, {bench_mnesia, 2}, Note),
    Headline = Mean#{headline => "Reads, given as much memory as mnesia"},
    Rows = [Row#{peers := Peers ++ [bench_khepri]} || #{peers := Peers} = Row <- [Headline, P99]],
    bench:compare(Rows, fun(Store) ->
        read_trial(Store, ?BUDGET, if Store =:= bench_sexton -> bench:rows(); true -> 0 end, bench:rows() div 4)
    end).

read_uncached(_Config) ->
    Budget = max(?LEAST_BUDGET, bench:rows() * bench_rows:row_bytes() div 10),
    Note = "Both stores first read a fiftieth of the rows. The files are in the page cache.",
    bench:compare(read_rows("`read`, data ten times the budget", {bench_leveled, 5}, Note), fun(Store) ->
        read_trial(Store, Budget, bench:rows() div 50, bench:rows() div 40)
    end).

read_rows(Label, {Peer, _} = Aim, Note) ->
    [
        #{key => mean, label => Label, unit => seconds, peers => [Aim], note => Note},
        #{key => p99, label => Label ++ ", p99", unit => seconds, peers => [Peer], note => Note}
    ].

read_trial(Store, Budget, Warm, Count) ->
    bench_trial:loaded(Store, 1, #{memory_budget => Budget}, fun([Node]) ->
        bench_trial:on(Node, Store, fun(Table) ->
            Warm > 0 andalso bench_work:reads(Store, Table, lists:seq(1, Warm)),
            {Together, Singly} = lists:split(Count, bench_rows:sample(Count + Count div 5, bench:rows())),
            Mean = bench_work:reads(Store, Table, Together),
            Read = fun Store:read/2,
            Time = fun({Key, Value}) ->
                {Seconds, Value} = bench_timing:stopwatch(fun() -> Read(Table, Key) end),
                Seconds
            end,
            #{mean => Mean, p99 => bench_timing:percentile(99, [Time(bench_rows:row(Id)) || Id <- Singly])}
        end)
    end).

fold(_Config) ->
    Row = #{
        key => rate,
        label => "`fold` in key order, rows",
        unit => per_second,
        peers => [{bench_leveled, 3}, bench_mnesia],
        note => "The second pass, which checks the order. mnesia uses `select`, 1,000 rows at a time."
    },
    Rows = bench:rows(),
    bench:compare([Row], fun(Store) ->
        bench_trial:loaded(Store, 1, #{}, fun([Node]) ->
            ok = bench_trial:check(Store, [Node], [{1, Rows}]),
            bench_trial:on(Node, Store, fun(Table) ->
                Count = fun(Key, _, {Before, Sum}) when Key > Before -> {Key, Sum + 1} end,
                {Seconds, {_, Rows}} = bench_timing:timed(fun() -> Store:fold(Table, Count, {<<>>, 0}) end),
                #{rate => Rows / Seconds}
            end)
        end)
    end).

open(_Config) ->
    Note = "In a new VM, so both load their code on the clock. The files are in the page cache.",
    Row = #{key => time, label => "`open`, to the first read", unit => seconds, peers => [{bench_mnesia, 10}]},
    bench:compare([Row#{note => Note}], fun(Store) ->
        bench_trial:stopped(Store, 1, fun([Node]) ->
            Dir = bench_trial:dir(Node),
            {Key, Value} = bench_rows:row(bench:rows()),
            Open = fun() ->
                ok = Store:start(Dir, [Node], #{}),
                ok = Store:ready([Node]),
                Store:read(Store:table(), Key)
            end,
            {Seconds, Value} = sexton_nodes:call(Node, bench_timing, timed, [Open]),
            #{time => Seconds}
        end)
    end).
