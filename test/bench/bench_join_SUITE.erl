%% A fourth node joins three that hold every row and are taking writes and deletes.
-module(bench_join_SUITE).

-export([all/0, join/1]).

-define(MEMBERS, 3).
-define(PAUSE_MILLIS, 1).

all() -> [join].

join(_Config) ->
    [Ours, Theirs] = bench:trials([bench_sexton, bench_mnesia], fun(Store) ->
        bench_trial:stopped(Store, {?MEMBERS, ?MEMBERS + 1}, fun(Nodes) -> trial(Store, Nodes) end)
    end),
    Note = "Against `add_table_copy`. Only Sexton's joiner must end equal, since mnesia's may miss dirty writes.",
    Row = #{label => "A fourth node joins, rows", unit => per_second, peer => bench_mnesia:name(), note => Note},
    bench:ratio(Row, bench:pick(rate, Ours), bench:pick(rate, Theirs)),
    Writers = lists:concat(["A writer on each member puts, deletes and pauses for ", ?PAUSE_MILLIS, " ms"]),
    bench_work:latency_rows("a join", Writers, bench:pick(times, Ours)),
    [
        bench_work:memory_row(Whose, [{Budget, lists:max(Peaks)} || #{budget := Budget, Who := Peaks} <- Ours])
     || bench_os:is_linux(), {Who, Whose} <- [{members, "of a sponsor"}, {joiner, "of a joiner"}]
    ].

trial(Store, Nodes) ->
    {[Sponsor | _] = Members, [Joiner]} = lists:split(?MEMBERS, Nodes),
    bench_trial:open(Store, Members, #{}),
    ok = sexton_nodes:call(Joiner, Store, start, [bench_trial:dir(Joiner), [Joiner], #{}]),
    Writers = [{Place, Node, start_writer(Store, Node, Place)} || {Place, Node} <- lists:enumerate(Members)],
    Seconds = sexton_nodes:call(Joiner, bench_timing, seconds, [fun() -> Store:join(Sponsor) end]),
    Timed = [{Place, sexton_nodes:call(Node, bench_timing, stop_writer, [Pid])} || {Place, Node, Pid} <- Writers],
    Peak = fun(Some) -> [bench_os:peak_resident(Node) || bench_os:is_linux(), Node <- Some] end,
    Peaks = #{members => Peak(Members), joiner => Peak([Joiner])},
    Figures = Peaks#{rate => bench:rows() / Seconds, times => lists:append([Times || {_, Times} <- Timed])},
    Turns = [turn(Place, N) || {Place, Times} <- Timed, N <- lists:seq(1, length(Times))],
    %% A write that all must hold flushes its node's earlier ones.
    Rewrite = fun(Place) -> fun(Table) -> bench_work:put_row(fun Store:put_all/3, Table, added(turn(Place, 1))) end end,
    [ok = bench_trial:on(Node, Store, Rewrite(Place)) || {Place, Node, _} <- Writers],
    Kept = ordsets:subtract(lists:seq(1, bench:rows()), lists:usort(lists:map(fun deleted/1, Turns))),
    Expected = lists:map(fun added/1, Turns) ++ Kept,
    case Store of
        bench_sexton ->
            ok = bench_trial:check(Store, Nodes, Expected),
            #{memory_budget := Budget} = sexton_nodes:call(Joiner, sexton, info, [Store:db()]),
            Figures#{budget => Budget};
        bench_mnesia ->
            true = sexton_nodes:call(Joiner, mnesia, table_info, [Store:table(), size]) >= length(Kept),
            Figures
    end.

start_writer(Store, Node, Place) ->
    bench_trial:on(Node, Store, fun(Table) ->
        _ = bench_rows:row(1),
        Put = fun(N) -> bench_work:put_row(fun Store:put/3, Table, added(turn(Place, N))) end,
        bench_timing:start_writer(Put, fun(N) ->
            ok = Store:delete(Table, bench_rows:key(deleted(turn(Place, N)))),
            timer:sleep(?PAUSE_MILLIS)
        end)
    end).

%% Each turn adds a new row and deletes a loaded one, so the outcome does not depend on the order.
turn(Place, N) -> (N - 1) * ?MEMBERS + Place.

added(Turn) -> bench:rows() + Turn.

deleted(Turn) -> Turn rem bench:rows() + 1.
