%% Change events for local writes.
-module(subscribe_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [table/1, table/2, table/3, key/1, each_key/3]).
-import(sexton_nodes, [until/1]).

-define(FLOOD, 60000).

-include("sexton_case_suite.hrl").

all() ->
    [
        {group, disk},
        {group, memory},
        only_later_changes_to_the_table_are_sent,
        unsubscribe_ends_one_subscription,
        subscriptions_outlive_the_applier,
        subscriptions_outlive_the_feed,
        a_slow_subscriber_is_reset,
        unread_large_values_are_bounded,
        a_dead_subscriber_is_forgotten
    ].

groups() ->
    sexton_case:on_both_storages([
        a_change_describes_its_write,
        operations_arrive_as_written,
        changes_arrive_in_order,
        writes_that_change_nothing_are_not_sent
    ]).

a_change_describes_its_write(Config) ->
    T = table(Config, ?LWW),
    {ok, Ref} = sexton:subscribe({db, ?LWW}),
    ok = sexton:apply_async(T, ?R, <<"a", 0, "b">>, {set, 1}),
    Change = next(Ref),
    {ok, {1, Hlc}} = sexton:read(T, ?R, <<"a", 0, "b">>),
    ?assertEqual(#{realm => ?R, key => <<"a", 0, "b">>, op => {set, 1}, hlc => Hlc, source => local}, Change),
    ok = sexton:apply(T, ?R, ?K, {set, 77, stamped}),
    ?assertMatch(#{op := {set, stamped}, hlc := 77}, next(Ref)).

operations_arrive_as_written(Config) ->
    sexton_case:open(Config),
    [
        begin
            {ok, Ref} = sexton:subscribe(table(Crdt)),
            [ok = sexton:apply({db, Crdt}, ?R, ?K, Op) || Op <- Ops],
            ?assertEqual({Crdt, Ops}, {Crdt, [maps:get(op, next(Ref)) || _ <- Ops]})
        end
     || {Crdt, Ops} <- [
            {?LWW, [{set, <<>>}, clear]},
            {mv_register, [{set, <<>>}, {set, undefined}, clear]},
            {max_register, [{set, 4}]},
            {pn_counter, [{inc, -2}]},
            {aw_set, [{add, undefined}, {rmv, undefined}, {batch, [{add, 1}, {add, 2}]}]},
            {rw_map, [{put, a, <<>>}, {rmv, a}]},
            {dw_flag, [enable, disable]}
        ]
    ].

changes_arrive_in_order(Config) ->
    T = table(Config, ?LWW),
    {ok, Ref} = sexton:subscribe(T),
    each_key(T, 2000, fun(N) -> {set, N} end),
    ok = sexton:apply_many([{T, ?R, key(2), clear}, {T, ?R, key(1), clear}]),
    ?assertEqual([key(N) || N <- lists:seq(1, 2000) ++ [2, 1]], [Key || #{key := Key} <- drain(T, Ref)]).

writes_that_change_nothing_are_not_sent(Config) ->
    T = table(Config, ?LWW),
    ok = sexton:apply_many([{T, ?R, ?K, {set, 1}}, {T, ?R, key(1), clear}]),
    {ok, Ref} = sexton:subscribe(T),
    ok = sexton:reconcile(T, ?R, ?K, 1),
    ok = sexton:apply(T, ?R, ?K, {set, 5, loses}),
    {error, too_far_ahead} = sexton:apply_many([{T, ?R, ?K, {set, 2}}, {T, ?R, ?K, {clear, 1 bsl 63}}]),
    {ok, #{discarded := 1}} = sexton:reclaim(db),
    ?assertEqual([], drain(T, Ref)).

only_later_changes_to_the_table_are_sent(Config) ->
    T = table(Config, ?LWW),
    {ok, Neighbour} = sexton:open_table(db, neighbour, #{}),
    {ok, NeighbourRef} = sexton:subscribe(Neighbour),
    ok = sexton:put(T, ?R, ?K, before),
    {ok, Ref} = sexton:subscribe(T),
    ok = sexton:apply_many([{Neighbour, ?R, ?K, {set, theirs}}, {T, ?R, ?K, {set, ours}}]),
    ?assertMatch([#{op := {set, ours}}], drain(T, Ref)),
    ?assertMatch([#{op := {set, theirs}}], drain(Neighbour, NeighbourRef)).

unsubscribe_ends_one_subscription(Config) ->
    T = table(Config, ?LWW),
    [{ok, Ended}, {ok, Kept}] = [sexton:subscribe(T) || _ <- [1, 2]],
    ?assertEqual([ok, ok], [sexton:unsubscribe(Ended), sexton:unsubscribe(Ended)]),
    ok = sexton:put(T, ?R, ?K, 1),
    ?assertMatch([#{op := {set, 1}}], drain(T, Kept)),
    ?assertEqual({messages, []}, process_info(self(), messages)),
    ok = sexton:close(db),
    ?assertEqual(ok, sexton:unsubscribe(Kept)),
    ?assertBadarg("reference", sexton:unsubscribe(T)).

%% A change may be skipped, but never silently.
subscriptions_outlive_the_applier(Config) ->
    T = table(Config, ?LWW),
    {ok, Ref} = sexton:subscribe(T),
    Value = rand:bytes(500000),
    [
        begin
            %% The write is large, and the applier is given a head start, so that it dies in the middle.
            ok = sexton:apply_async(T, ?R, key(N), {set, Value}),
            _ = erlang:md5(Value),
            sexton_case:kill_applier(),
            ok = sexton:await(T),
            Heard = [if Message =:= reset -> reset; true -> map_get(key, Message) end || Message <- drain(T, Ref)],
            ?assert(lists:member(reset, Heard) orelse lists:member(key(N), Heard))
        end
     || N <- lists:seq(1, 30)
    ].

subscriptions_outlive_the_feed(Config) ->
    T = table(Config, ?LWW),
    {ok, Ref} = sexton:subscribe(T),
    exit(whereis(sexton_registry:process(db, feed)), kill),
    ?assertEqual([], until_reset(Ref)),
    ok = sexton:put(T, ?R, key(1), 1),
    ?assertEqual([key(1)], [Key || #{key := Key} <- drain(T, Ref)]).

%% The case itself is the subscriber that does not read. The writes return all the same.
a_slow_subscriber_is_reset(Config) ->
    T = table(Config, ?LWW, #{durability => buffered}),
    {ok, Ref} = sexton:subscribe(T),
    sexton_case:elsewhere(fun() -> each_key(T, ?FLOOD, fun(N) -> {set, N} end) end),
    Keys = [Key || #{key := Key} <- until_reset(Ref)],
    ?assert(length(Keys) < ?FLOOD div 2),
    ?assertEqual([key(N) || N <- lists:seq(1, length(Keys))], Keys),
    %% Whoever rereads the table at each reset misses nothing, so a write is followed by a reset or by its change.
    until(fun() ->
        ok = sexton:put(T, ?R, ?K, later),
        hears_of(?K, Ref)
    end).

hears_of(Key, Ref) ->
    case next(Ref) of
        reset -> reset;
        #{key := Key} -> true;
        #{} -> hears_of(Key, Ref)
    end.

unread_large_values_are_bounded(Config) ->
    T = table(Config, ?LWW, #{storage => memory}),
    {ok, Ref} = sexton:subscribe(T),
    Value = binary:copy(<<"v">>, 1 bsl 20),
    sexton_case:elsewhere(fun() -> [ok = sexton:put(T, ?R, ?K, Value) || _ <- lists:seq(1, 150)] end),
    ?assert(length(until_reset(Ref)) < 100).

a_dead_subscriber_is_forgotten(Config) ->
    T = table(Config, ?LWW),
    {ok, Ref} = sexton:subscribe(T),
    [{ok, _} = sexton_case:elsewhere(fun() -> sexton:subscribe(T) end) || _ <- lists:seq(1, 100)],
    Feed = whereis(sexton_registry:process(db, feed)),
    until(fun() -> process_info(Feed, monitors) =:= {monitors, [{process, self()}]} end),
    ok = sexton:put(T, ?R, ?K, 1),
    ?assertMatch([#{op := {set, 1}}], drain(T, Ref)).

next(Ref) ->
    receive {sexton, Ref, Message} -> Message after 30000 -> error(no_message) end.

until_reset(Ref) ->
    case next(Ref) of
        reset -> [];
        Change -> [Change | until_reset(Ref)]
    end.

%% All that was sent so far: a marker is written, and what comes before it is returned.
drain(T, Ref) ->
    ok = sexton:put(T, <<"marker">>, <<>>, marker),
    until_marker(Ref).

until_marker(Ref) ->
    case next(Ref) of
        #{realm := <<"marker">>} -> [];
        Message -> [Message | until_marker(Ref)]
    end.
