%% Erasure, range deletes and expiry.
-module(bench_removal_SUITE).

-export([all/0, erase/1, delete_realm/1, expiry/1]).

-define(TOGETHER, 10).
%% Room for the files of a database without rows, which matters in a quick run.
-define(EMPTY_BYTES, 500000).
-define(PATIENCE, 120000).

all() -> [erase, delete_realm, expiry].

erase(_Config) ->
    Trials = bench:trials(fun() -> bench_trial:loaded(bench_sexton, 3, #{}, fun erase_trial/1) end),
    Note = "Three loaded members, until the receipt names them all. A writer puts and pauses for 1 ms meanwhile.",
    bench:bounds(
        [
            #{key => one, label => "`erase` of one key", unit => seconds, limit => 5, note => Note},
            #{key => together, label => "Ten erasures of scattered keys at once", unit => seconds, note => Note}
        ],
        Trials
    ),
    bench_work:latency_rows("an erasure", "One writer, on the member that erases", bench:pick(times, Trials)).

erase_trial([First | _] = Nodes) ->
    Rows = bench:rows(),
    #{times := Times} = Figures = bench_trial:on(First, bench_sexton, fun(Table) ->
        Erase = fun(Id) ->
            Target = {Table, bench_sexton:realm(), bench_rows:key(Id)},
            {ok, #{members := Members}} = sexton:erase(bench_sexton:db(), [Target], #{timeout => ?PATIENCE}),
            Nodes = lists:sort(maps:keys(Members))
        end,
        Time = fun(Ids) -> element(1, bench_timing:timed(fun() -> bench_timing:parallel(Erase, Ids) end)) end,
        Writer = bench_work:start_writer(Table, Rows, 1),
        One = Time([1]),
        Together = Time(lists:seq(2, 1 + ?TOGETHER)),
        Puts = bench_timing:stop_writer(Writer),
        ok = sexton:sync(bench_sexton:db()),
        #{one => One, together => Together, times => Puts}
    end),
    ok = bench_trial:check(bench_sexton, Nodes, [{2 + ?TOGETHER, Rows + length(Times)}]),
    Figures.

delete_realm(_Config) ->
    Trials = bench:trials(fun() ->
        bench_trial:loaded(bench_sexton, 1, #{reclaim_interval => 1000}, fun([Node]) ->
            Before = bench_os:disk(Node),
            Call = bench_trial:on(Node, bench_sexton, fun(Table) ->
                ok = sexton:delete_realm(Table, <<"loads the code">>),
                bench_timing:seconds(fun() -> sexton:delete_realm(Table, bench_sexton:realm()) end)
            end),
            Shrunk = fun() -> Now = bench_os:disk(Node), Now =< max(?EMPTY_BYTES, Before / 10) orelse {Now, Before} end,
            Shrink = bench_timing:seconds(fun() -> sexton_nodes:until(Shrunk, ?PATIENCE) end),
            ok = bench_trial:check(bench_sexton, [Node], []),
            #{call => Call, shrink => Shrink}
        end)
    end),
    Unasked = "With `reclaim_interval` 1 s, and no further call.",
    bench:bounds(
        [
            #{key => call, label => "`delete_realm` over every row", unit => seconds, limit => 0.010},
            #{key => shrink, label => "From then until a tenth of the disk is left", unit => seconds, note => Unasked}
        ],
        Trials
    ).

expiry(_Config) ->
    Rows = bench:rows(),
    Options = #{tables => #{rows => #{ttl => 500}}, reclaim_interval => infinity},
    Rates = bench:trials(fun() ->
        bench_trial:empty(bench_sexton, 1, Options, fun([Node]) ->
            bench_trial:load(bench_sexton, [Node]),
            Seconds = bench_trial:on(Node, bench_sexton, fun(Table) ->
                ok = sexton_nodes:until(fun() -> bench_sexton:read(Table, bench_rows:key(Rows)) =:= not_found end),
                {Took, Rows} = bench_timing:timed(fun() -> bench_sexton:sweep(Table) end),
                Took
            end),
            0 = bench_sexton:status(Node, tombstones),
            Rows / Seconds
        end)
    end),
    bench:bound(#{label => "`reclaim` when every row has expired", unit => per_second, limit => 200000}, Rates).
