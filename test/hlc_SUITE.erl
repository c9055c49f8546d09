%% The clock on its own.
-module(hlc_SUITE).
-compile([export_all, nowarn_export_all]).

-include_lib("stdlib/include/assert.hrl").

all() ->
    [
        starts_at_zero_or_its_seed,
        follows_the_wall_clock,
        counts_while_ahead_of_the_wall_clock,
        counter_carries_into_the_milliseconds,
        update_exceeds_clock_and_peer,
        update_from_the_past_follows_the_wall_clock,
        shared_clock_never_repeats,
        encoding,
        malformed_arguments_raise
    ].

starts_at_zero_or_its_seed(_) ->
    ?assertEqual(0, sexton_hlc:peek(sexton_hlc:new())),
    Clock = sexton_hlc:new(42),
    ?assertEqual([42, 42], [sexton_hlc:peek(Clock), sexton_hlc:peek(Clock)]).

follows_the_wall_clock(_) ->
    assert_wall_time(fun sexton_hlc:now/1).

counts_while_ahead_of_the_wall_clock(_) ->
    Future = next_year(),
    Clock = sexton_hlc:new(sexton_hlc:encode(Future, 7)),
    ?assertEqual([{Future, 8}, {Future, 9}], [sexton_hlc:decode(sexton_hlc:now(Clock)) || _ <- [1, 2]]).

counter_carries_into_the_milliseconds(_) ->
    Future = next_year(),
    Full = sexton_hlc:encode(Future, 65535),
    ?assertEqual({Future + 1, 0}, sexton_hlc:decode(sexton_hlc:now(sexton_hlc:new(Full)))),
    ?assertEqual({Future + 1, 0}, sexton_hlc:decode(sexton_hlc:update(sexton_hlc:new(), Full))).

update_exceeds_clock_and_peer(_) ->
    Future = next_year(),
    At = fun({Offset, Counter}) -> sexton_hlc:encode(Future + Offset, Counter) end,
    [
        begin
            Clock = sexton_hlc:new(At(Own)),
            ?assertEqual(At(Expected), sexton_hlc:update(Clock, At(Peer))),
            ?assertEqual(At(Expected) + 1, sexton_hlc:now(Clock))
        end
     || {Own, Peer, Expected} <- [
            {{0, 9}, {1, 3}, {1, 4}}, {{1, 3}, {0, 9}, {1, 4}}, {{0, 3}, {0, 9}, {0, 10}}, {{0, 9}, {0, 3}, {0, 10}}
        ]
    ].

update_from_the_past_follows_the_wall_clock(_) ->
    assert_wall_time(fun(Clock) -> sexton_hlc:update(Clock, sexton_hlc:encode(1000, 5)) end).

shared_clock_never_repeats(_) ->
    Clock = sexton_hlc:new(),
    Take = fun() -> [sexton_hlc:now(Clock) || _ <- lists:seq(1, 20000)] end,
    Runs = lists:map(fun sexton_case:result/1, [sexton_case:in_background(Take) || _ <- lists:seq(1, 8)]),
    [?assert(Run =:= lists:sort(Run)) || Run <- Runs],
    ?assertEqual(8 * 20000, length(lists:umerge(Runs))).

encoding(_) ->
    ?assertEqual((1234 bsl 16) bor 56, sexton_hlc:encode(1234, 56)),
    [
        ?assertEqual({Millis, Counter}, sexton_hlc:decode(sexton_hlc:encode(Millis, Counter)))
     || Millis <- [0, next_year(), (1 bsl 48) - 1], Counter <- [0, 65535]
    ].

malformed_arguments_raise(_) ->
    ?assertError(badarg, sexton_hlc:encode(1, 65536)),
    [?assertError(badarg, sexton_hlc:new(Seed)) || Seed <- [-1, 1 bsl 64, soon]],
    ?assertError(badarg, sexton_hlc:update(sexton_hlc:new(), -1)),
    ?assertError(badarg, sexton_hlc:now(make_ref())).

assert_wall_time(Tick) ->
    Clock = sexton_hlc:new(),
    Before = os:system_time(millisecond),
    Hlc = Tick(Clock),
    After = os:system_time(millisecond),
    ?assertMatch({Millis, 0} when Before =< Millis andalso Millis =< After, sexton_hlc:decode(Hlc)),
    ?assertEqual(Hlc, sexton_hlc:peek(Clock)).

next_year() ->
    os:system_time(millisecond) + timer:hours(24 * 365).
