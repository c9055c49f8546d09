%% The quorum planner, through its Erlang calls. `native/sexton_core/tests/quorum.rs' has the brute force.
-module(quorum_SUITE).
-compile([export_all, nowarn_export_all]).

-include("sexton_test.hrl").

-import(sexton_quorum, [plan/1, recovery/2, apply_plan/2]).
-import(sexton_random, [pick/1]).

all() ->
    [
        a_value_goes_and_its_tombstone_stays,
        a_tombstone_on_one_replica_is_unsafe,
        a_pin_keeps_the_version_it_covers,
        recovery_sends_one_record_for_each_key,
        recovery_pushes_a_newer_record,
        ten_versions_become_one_within_a_budget,
        nothing_goes_without_a_quorum,
        concurrent_versions_order_by_sum_then_origin,
        keys_order_by_their_bytes,
        the_callers_own_keys_survive,
        malformed_arguments_raise_with_their_cause,
        agrees_with_the_model
    ].

a_value_goes_and_its_tombstone_stays(_) ->
    [Old, Tombstone] = [x(1), deleted(x(2))],
    Cluster = cluster([Old], [Tombstone], [Tombstone]),
    Plan = plan(Cluster),
    ?assertMatch(#{reclaimed := [Old], retained := [Tombstone], unsafe := false, lagging := []}, Plan),
    ?assertMatch(#{reclaimed_bytes := 1 + 5 + 48, retained_bytes := 1 + 48}, Plan),
    ?assertEqual(cluster([], [Tombstone], [Tombstone]), apply_plan(Plan, Cluster)).

a_tombstone_on_one_replica_is_unsafe(_) ->
    [Old, Tombstone] = [x(1), deleted(x(2))],
    Plan = plan(cluster([Old], [Tombstone], [Old])),
    ?assertMatch(#{reclaimed := [], retained := [Tombstone, Old], unsafe := true, no_quorum := false}, Plan),
    ?assertMatch(#{lagging := [a, c], blocked_by := #{<<"x">> := [a, c]}}, Plan).

a_pin_keeps_the_version_it_covers(_) ->
    [V1, _] = Both = [x(1), x(2)],
    Cluster = cluster(Both, Both, Both),
    ?assertMatch(#{reclaimed := [], reclaimed_bytes := 0, unsafe := false}, plan(Cluster#{pins => [#{a => 1}]})),
    ?assertMatch(#{reclaimed := [V1]}, plan(Cluster)).

recovery_sends_one_record_for_each_key(_) ->
    Shared = [x(1), version(<<"y">>, a, #{a => 2}), version(<<"z">>, a, #{a => 3})],
    [X, Y] = [x(9), deleted(version(<<"y">>, c, #{a => 3, c => 1}))],
    Later = Shared ++ [x(4), x(5), X, Y],
    Away = set(a, vv, #{a => 9}, set(c, vv, #{a => 3, c => 1}, set(b, up, false, cluster(Later, Shared, Later)))),
    #{reclaimed := [_, _, _, _]} = Plan = plan(Away),
    Compacted = apply_plan(Plan, Away),
    Recovery = recovery(Compacted, b),
    ?assertEqual(#{replica => b, send => [X, Y], push => [], vv => #{a => 9, c => 1}}, Recovery),
    #{replicas := Replicas} = Back = apply_plan(Recovery, Compacted),
    ?assertEqual(reads(set(b, up, true, Away)), reads(Back)),
    ?assertEqual(
        [{true, #{a => 9}}, {true, #{a => 9, c => 1}}, {true, #{a => 3, c => 1}}],
        [{Up, VV} || Id <- [a, b, c], #{Id := #{up := Up, vv := VV}} <- [Replicas]]
    ).

recovery_pushes_a_newer_record(_) ->
    Newer = version(<<"x">>, b, #{a => 1, b => 1}),
    Away = set(b, up, false, cluster([x(1)], [x(1), Newer], [x(1)])),
    Recovery = recovery(Away, b),
    ?assertMatch(#{send := [], push := [Newer]}, Recovery),
    ?assertEqual(lists:duplicate(3, #{<<"x">> => Newer}), reads(apply_plan(Recovery, Away))).

ten_versions_become_one_within_a_budget(_) ->
    [Newest | Nine] = Ten = [x(N) || N <- lists:seq(10, 1, -1)],
    Cluster = cluster(Ten, Ten, Ten),
    ?assertMatch(#{reclaimed := Nine, retained := [Newest], retained_bytes := 54, fits := true}, plan(Cluster)),
    [
        ?assertMatch(#{reclaimed := Nine, fits := Fits}, plan(Cluster#{budget => Budget}))
     || {Budget, Fits} <- [{infinity, true}, {54, true}, {53, false}, {1, false}]
    ].

nothing_goes_without_a_quorum(_) ->
    Both = [x(2), x(1)],
    Alone = set(b, up, false, set(c, up, false, cluster(Both, Both, Both))),
    ?assertMatch(#{reclaimed := [], retained := Both, no_quorum := true, unsafe := true}, plan(Alone)),
    ?assertMatch(#{no_quorum := true, unsafe := true}, plan(#{r => 1, replicas => #{}})).

%% Comparing vectors and then origins would put the first three in a cycle.
concurrent_versions_order_by_sum_then_origin(_) ->
    Top = 1 bsl 64 - 1,
    Stamps = [{a, #{a => 1, c => 1}}, {c, #{c => 1}}, {b, #{b => 1}}, {1, #{1 => 1}}, {1.0, #{1.0 => 1}}],
    Versions = [version(<<"x">>, Origin, VV) || {Origin, VV} <- [{a, #{a => Top, b => Top}} | Stamps]],
    ?assertMatch(#{retained := Versions}, plan(#{r => 2, replicas => #{a => replica(lists:reverse(Versions))}})).

%% The planner compares a key's first 16 bytes as padded words.
keys_order_by_their_bytes(_) ->
    Keys = [<<0:(8 * Zeros), End/binary>> || Zeros <- lists:seq(0, 18), End <- [<<>>, <<1>>, <<255>>, <<1, 0>>]],
    Versions = [version(Key, a, #{a => 1}) || Key <- lists:sort(Keys)],
    ?assertMatch(#{retained := Versions}, plan(cluster(lists:reverse(Versions), Versions, []))).

the_callers_own_keys_survive(_) ->
    Tagged = (x(2))#{tag => mine},
    Cluster = fun(Versions) -> set(a, zone, east, cluster(Versions, Versions, Versions)) end,
    Before = Cluster([x(1), Tagged]),
    ?assertEqual(Cluster([Tagged]), apply_plan(plan(Before), Before)).

malformed_arguments_raise_with_their_cause(_) ->
    Good = cluster([x(1)], [], []),
    Holding = fun(Version) -> set(b, up, false, cluster([], [x(1), Version], [])) end,
    Bad = [
        {"the cluster must be a map", []},
        {"unknown key, pin", Good#{pin => []}},
        {"r is missing", maps:remove(r, Good)},
        {"r must be a positive integer", Good#{r := 0}},
        {"pins must be a list", Good#{pins => #{a => 1}}},
        {"item 2 of pins: a pin must be a map", Good#{pins => [#{}, #{a => -1}]}},
        {"budget must be", Good#{budget => -1}},
        {"replicas must be a map", Good#{replicas := []}},
        {"replica a: it must be a map", Good#{replicas := #{a => up}}},
        {"replica c: up must be a boolean", set(c, up, yes, Good)},
        {"replica c: vv must be a map", set(c, vv, [], Good)},
        {"replica c: versions must be a list", set(c, versions, [x(1) | x(2)], Good)},
        {"replica b: item 2 of versions: it must be a map", Holding(x)},
        {"key must be a binary", Holding((x(2))#{key := <<1:3>>})},
        {"value must be a binary or deleted", Holding((x(2))#{value := "text"})},
        {"origin is missing", Holding(maps:remove(origin, x(2)))},
        {"seq must be an integer", Holding((x(2))#{seq := 1 bsl 64})},
        {"item 2 of versions: vv must be a map", Holding((x(2))#{vv := #{a => 1.0}})}
    ],
    Calls = [fun sexton_quorum:plan/1, fun(C) -> recovery(C, a) end, fun(C) -> apply_plan(plan(Good), C) end],
    [?assertBadarg(Cause, Call(Cluster)) || {Cause, Cluster} <- Bad, Call <- Calls],
    Recovery = recovery(Good, b),
    ?assertBadarg("there is no replica d", recovery(Good, d)),
    ?assertBadarg("there is no replica d", apply_plan(Recovery#{replica := d}, Good)),
    ?assertBadarg("push is missing", apply_plan(maps:remove(push, Recovery), Good)),
    ?assertBadarg("item 1 of reclaimed", apply_plan(#{reclaimed => [x]}, Good)),
    ?assertBadarg("must come from plan/1 or recovery/2", apply_plan(Good, plan(Good))).

%% The last cluster is large enough for its maps to change their representation.
agrees_with_the_model(_) ->
    Few = [a, b, 7, <<"d">>, {e, 1}],
    [agree(Seed, lists:sublist(Few, 3 + Seed rem 3), 12) || Seed <- lists:seq(1, 3000)],
    agree(0, lists:seq(1, 40), 2000).

agree(Seed, Ids, Writes) ->
    rand:seed(exsss, Seed),
    Cluster = random_cluster(Ids, Writes),
    Id = pick(Ids),
    Answers = fun(Planner) ->
        Plan = Planner:plan(Cluster),
        Compacted = Planner:apply_plan(Plan, Cluster),
        Recovery = Planner:recovery(Compacted, Id),
        [Plan, Compacted, Recovery, Planner:apply_plan(Recovery, Compacted)]
    end,
    ?assertEqual(Answers(quorum_model), Answers(sexton_quorum), {seed, Seed}).

random_cluster(Ids, Writes) ->
    Write = fun(_, Clocks) ->
        Origin = pick(Ids),
        Heard = maps:get(pick([Origin, pick(Ids)]), Clocks, #{}),
        Seen = maps:merge_with(fun(_, A, B) -> max(A, B) end, maps:get(Origin, Clocks, #{}), Heard),
        VV = Seen#{Origin => maps:get(Origin, Seen, 0) + 1},
        Version = version(integer_to_binary(rand:uniform(Writes div 4)), Origin, VV),
        {Version#{value := pick([deleted, <<>>, rand:bytes(9), rand:bytes(99)])}, Clocks#{Origin => VV}}
    end,
    {Versions, _} = lists:mapfoldl(Write, #{}, lists:seq(1, Writes)),
    Frontier = fun() -> map_get(vv, pick(Versions)) end,
    Replica = fun() ->
        Held = [Version || Version <- [pick(Versions) | Versions], rand:uniform() < 0.7],
        #{up => rand:uniform() < 0.8, vv => Frontier(), versions => Held}
    end,
    #{
        r => rand:uniform(3),
        pins => [Frontier() || _ <- lists:seq(1, pick([0, 1, 2]))],
        budget => rand:uniform(50 * Writes),
        replicas => maps:from_list([{Id, Replica()} || Id <- Ids])
    }.

x(Seq) ->
    version(<<"x">>, a, #{a => Seq}).

version(Key, Origin, VV) ->
    #{key => Key, value => <<"value">>, origin => Origin, seq => map_get(Origin, VV), vv => VV}.

deleted(Version) ->
    Version#{value := deleted}.

cluster(A, B, C) ->
    #{r => 2, replicas => #{a => replica(A), b => replica(B), c => replica(C)}}.

replica(Versions) ->
    #{up => true, vv => #{}, versions => Versions}.

set(Id, Field, Value, #{replicas := Replicas} = Cluster) ->
    Cluster#{replicas := maps:update_with(Id, fun(Replica) -> Replica#{Field => Value} end, Replicas)}.

%% What each pair of replicas reads, where no two versions of a key are concurrent.
reads(#{replicas := Replicas}) ->
    Held = fun(Id) -> map_get(versions, map_get(Id, Replicas)) end,
    Dated = fun(Pair) -> [{lists:sum(maps:values(VV)), V} || #{vv := VV} = V <- lists:flatmap(Held, Pair)] end,
    [
        maps:from_list([{Key, Version} || {_, #{key := Key} = Version} <- lists:sort(Dated(Pair))])
     || Pair <- [[a, b], [a, c], [b, c]]
    ].
