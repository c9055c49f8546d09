%% Ten times the rows, tombstones, versions or tables, with ten times the `memory_budget'.
-module(bench_scale_SUITE).

-export([all/0, scale_rows/1, scale_beyond/1, scale_versions/1, scale_tables/1]).

-define(BULK, 12).
-define(SINGLE, 2).
-define(CALLS, 2000).
%% The default, for the largest table.
-define(BUDGET, (256 bsl 20)).
-define(VERSIONS_PER_KEY, 10).

all() -> [scale_rows, scale_beyond, scale_versions, scale_tables].

scale_rows(_Config) ->
    report("rows", bench:rows(), bench:trials(sides(bench:rows()), fun rows/1)).

scale_beyond(_Config) ->
    Size = 10 * bench:rows(),
    [_, Large] = Results = bench:trials(sides(Size), fun rows/1),
    report("rows", Size, Results),
    Peaks = [{?BUDGET, Peak} || #{peak := [Peak]} <- Large],
    [bench_work:memory_row(["at ", count(Size), " rows"], Peaks) || Peaks =/= []].

scale_versions(_Config) ->
    Size = bench:rows() div 2,
    report("versions", Size, bench:trials(sides(Size), fun versions/1)).

scale_tables(_Config) ->
    report("tables", 1000, bench:trials(sides(1000), fun tables/1)).

sides(Size) ->
    [{Size div Share, #{memory_budget => ?BUDGET div Share, reclaim_interval => infinity}} || Share <- [10, 1]].

%% A trial gives `times', as `{Label, Limit, Seconds}'.
report(What, Size, [Small, Large]) ->
    Growths = [
        [{Label, Limit, Long / Short} || {{Label, Limit, Short}, {_, _, Long}} <- lists:zip(Before, After)]
     || {Before, After} <- lists:zip(bench:pick(times, Small), bench:pick(times, Large))
    ],
    [
        bench:bound(
            #{label => [count(Size), " ", What, " against a tenth: ", Label], unit => times, limit => Limit},
            [Growth || Trial <- Growths, {Of, _, Growth} <- Trial, Of =:= Label]
        )
     || {Label, Limit, _} <- hd(Growths)
    ].

count(Number) -> bench_table:figure(count, Number).

bulk(Label, Fun) -> {Label, ?BULK, bench_timing:seconds(Fun)}.

single(Label, Ids, Fun) ->
    Time = fun(Id) -> {Seconds, ok} = bench_timing:stopwatch(fun() -> Fun(Id) end), Seconds end,
    {Label, ?SINGLE, bench_timing:median(lists:map(Time, Ids))}.

put_and_read(Ids, TableOf) ->
    Read = fun(Id) -> {Key, Value} = bench_rows:row(Id), Value = bench_sexton:read(TableOf(Id), Key), ok end,
    Put = fun(Id) -> bench_work:put_row(fun bench_sexton:put/3, TableOf(Id), Id) end,
    [single(Label, Ids, Call) || {Label, Call} <- [{"`read`", Read}, {"`put`", Put}]].

rows({Size, Options}) ->
    Dead = Size div 2,
    bench_trial:empty(bench_sexton, 1, Options, fun([Node]) ->
        Times = bench_trial:on(Node, bench_sexton, fun(Table) ->
            Load = bulk("loading", fun() -> bench_work:load(bench_sexton, Table, 1, Size) end),
            Count = fun(_, _, Sum) -> Sum + 1 end,
            Fold = bulk("`fold`", fun() -> Size = bench_sexton:fold(Table, Count, 0), ok end),
            Calls = put_and_read(bench_rows:sample(?CALLS, Size), fun(_) -> Table end),
            Bury = bulk("deleting half", fun() -> bench_work:bury(bench_sexton, Table, 1, Dead) end),
            [Load, Fold, Bury, bulk("`reclaim`", fun() -> Dead = bench_sexton:sweep(Table), ok end) | Calls]
        end),
        ok = bench_trial:check(bench_sexton, [Node], [{Dead + 1, Size}]),
        #{times => Times, peak => [bench_os:peak_resident(Node) || bench_os:is_linux()]}
    end).

versions({Size, Options}) ->
    Keys = Size div ?VERSIONS_PER_KEY,
    Old = Keys * (?VERSIONS_PER_KEY - 1),
    bench_trial:empty(bench_sexton, 1, Options#{tables => #{rows => #{versions => #{}}}}, fun([Node]) ->
        Times = bench_trial:on(Node, bench_sexton, fun(Table) ->
            Write = fun(Ns) -> bench_sexton:put_many(Table, [bench_rows:row(N rem Keys + 1) || N <- Ns]) end,
            Load = bulk("loading", fun() -> bench_rows:stream(Write, 1, Keys + Old) end),
            Ids = bench_rows:sample(?CALLS, Keys),
            List = single("`versions`", Ids, fun(Id) ->
                {ok, Versions} = sexton:versions(Table, bench_sexton:realm(), bench_rows:key(Id)),
                ?VERSIONS_PER_KEY = length(Versions),
                ok
            end),
            Plan = bulk("`plan`", fun() -> {ok, #{unsafe := false}} = sexton:plan(Table), ok end),
            Reclaim = bulk("`reclaim`", fun() -> {ok, #{versions := Old}} = sexton:reclaim(bench_sexton:db()), ok end),
            [Load, Plan, Reclaim, List | put_and_read(Ids, fun(_) -> Table end)]
        end),
        ok = bench_trial:check(bench_sexton, [Node], [{1, Keys}]),
        #{times => Times}
    end).

%% Each table has one row.
tables({Size, Options}) ->
    Db = bench_sexton:db(),
    Ids = lists:seq(1, Size),
    Table = fun(Id) -> {Db, list_to_atom("t" ++ integer_to_list(Id))} end,
    Each = fun(Fun) -> fun() -> lists:foreach(fun(Id) -> ok = Fun(Table(Id), Id) end, Ids) end end,
    bench_trial:empty(bench_sexton, 1, Options, fun([Node]) ->
        Dir = bench_trial:dir(Node),
        sexton_nodes:call(Node, fun() ->
            Declare = bulk("declaring", Each(fun({_, Name}, _) -> element(1, sexton:open_table(Db, Name)) end)),
            ok = (Each(fun(Its, Id) -> bench_work:put_row(fun bench_sexton:put/3, Its, Id) end))(),
            ok = bench_sexton:stop(),
            Open = bulk("`open`", fun() -> bench_sexton:start(Dir, [Node], Options) end),
            Calls = put_and_read(Ids, Table),
            ok = (Each(fun(Its, Id) -> bench_sexton:delete(Its, bench_rows:key(Id)) end))(),
            #{times => [Declare, Open, bulk("`reclaim`", fun() -> Size = bench_sexton:sweep(Db), ok end) | Calls]}
        end)
    end).
