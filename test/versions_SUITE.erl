%% Versions, snapshots and budgets, on one node.
-module(versions_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [open/2, reopen/1, reopen/2, value/2, pairs/1, key/1, each_key/3, status/1, dir/2]).
-import(sexton_case, [around_a_sweep/1, assert_mentions/2]).
-import(sexton_nodes, [until/1]).

-include("sexton_case_suite.hrl").

-define(T, {db, t}).
-define(KB, <<0:8000>>).

all() ->
    [
        {group, disk},
        {group, memory},
        a_snapshot_outlives_a_restart,
        a_backup_has_the_snapshots,
        a_budget_outlives_a_restart,
        released_versions_leave_the_disk_unasked,
        a_forgotten_snapshot_is_named_with_its_cost,
        snapshots_have_any_name,
        only_versioned_tables_have_versions,
        bad_settings_are_refused
    ].

groups() ->
    sexton_case:on_both_storages([
        versions_are_listed_until_they_are_reclaimed,
        a_plan_changes_nothing,
        nothing_goes_without_a_quorum,
        a_snapshot_keeps_only_what_it_reads,
        a_snapshot_covers_every_versioned_table,
        a_snapshot_sees_beneath_a_range_delete,
        a_snapshot_judges_expiry_at_its_own_time,
        a_clock_that_was_fast_hides_nothing_from_a_snapshot,
        a_snapshot_ignores_a_later_write_with_an_earlier_time,
        a_fold_stays_with_its_snapshot,
        a_snapshot_is_read_across_many_later_keys,
        a_table_may_become_versioned,
        a_table_over_budget_takes_only_deletes,
        a_larger_budget_lets_puts_in_again
    ]).

%%% Versions

versions_are_listed_until_they_are_reclaimed(Config) ->
    declare(Config, #{}),
    ?assertEqual({ok, []}, sexton:versions(?T, ?R, ?K)),
    write(?K, 1),
    ok = sexton:delete(?T, ?R, ?K),
    ok = sexton:apply_many([{?T, ?R, ?K, {set, Value}} || Value <- [deleted, <<"last">>]]),
    ?assertEqual([{value, <<"last">>}, {value, deleted}, deleted, {value, 1}], versions(?K)),
    {ok, [{_, Newest} | _] = Versions} = sexton:versions(?T, ?R, ?K),
    ?assertEqual(lists:reverse(lists:ukeysort(2, Versions)), Versions),
    ?assertEqual({ok, {<<"last">>, Newest}}, sexton:read(?T, ?R, ?K)),
    ?assertMatch({ok, #{versions := 3}}, sexton:reclaim(db)),
    ?assertEqual([{value, <<"last">>}], versions(?K)),
    ok = sexton:delete(?T, ?R, ?K),
    ?assertMatch({ok, #{versions := 1, discarded := 1}}, sexton:reclaim(db)),
    ?assertEqual([], versions(?K)).

a_plan_changes_nothing(Config) ->
    declare(Config, #{}),
    [write(?K, ?KB) || _ <- lists:seq(1, 10)],
    #{retained_bytes := One, reclaimed_bytes := Nine} = Plan = plan(),
    ?assertMatch(#{fits := true, unsafe := false, no_quorum := false, lagging := [], absent := []}, Plan),
    ?assert(One >= 1048 andalso One < 1100, One),
    ?assertEqual({9 * One, Plan, 10}, {Nine, plan(), length(versions(?K))}),
    {ok, _} = sexton:reclaim(db),
    ?assertEqual(Plan#{reclaimed_bytes := 0}, plan()),
    [
        begin
            ok = sexton:alter_table(?T, #{versions => #{budget => Budget}}),
            ?assertMatch(#{fits := Fits}, plan())
        end
     || {Budget, Fits} <- [{One, true}, {One - 1, false}]
    ].

nothing_goes_without_a_quorum(Config) ->
    open(Config, #{member_name => a, members => [a, absentee], tables => #{t => #{versions => #{r => 2}}}}),
    [write(?K, Value) || Value <- [1, 2]],
    ?assertMatch(#{no_quorum := true, unsafe := true, reclaimed_bytes := 0, absent := [absentee]}, plan()),
    {error, _} = sexton:reclaim(db),
    ?assertEqual([{value, 2}, {value, 1}], versions(?K)).

%%% Snapshots

a_snapshot_keeps_only_what_it_reads(Config) ->
    declare(Config, #{}),
    [write(Key, Value) || Key <- [?K, <<"doomed">>], Value <- [1, 2]],
    ok = sexton:snapshot(db, first),
    [write(?K, Value) || Value <- [3, 4]],
    ok = sexton:delete(?T, ?R, <<"doomed">>),
    write(<<"late">>, 1),
    ok = sexton:snapshot(db, second),
    [write(?K, Value) || Value <- [5, 6]],
    Second = [{?K, 4}, {<<"late">>, 1}],
    around_a_sweep(fun() -> ?assertEqual({[{<<"doomed">>, 2}, {?K, 2}], Second}, {at(first), at(second)}) end),
    ?assertEqual([{value, 6}, {value, 4}, {value, 2}], versions(?K)),
    ?assertEqual({not_found, [deleted, {value, 2}]}, {value(?T, <<"doomed">>), versions(<<"doomed">>)}),
    ?assertEqual({error, not_found}, sexton:read(?T, ?R, <<"late">>, #{snapshot => first})),
    ok = sexton:release_snapshot(db, first),
    around_a_sweep(fun() -> ?assertEqual(Second, at(second)) end),
    ?assertEqual({[{value, 6}, {value, 4}], [], 0}, {versions(?K), versions(<<"doomed">>), status(tombstones)}).

a_snapshot_covers_every_versioned_table(Config) ->
    open(Config, #{tables => #{t => #{versions => #{}}, u => #{versions => #{}}}}),
    [each_key({db, Table}, 2500, fun(N) -> {set, N} end) || Table <- [t, u]],
    Before = sexton:list(?T, ?R),
    ok = sexton:apply_async({db, u}, ?R, ?K, {set, queued}),
    ok = sexton:snapshot(db, s),
    [each_key({db, Table}, 3000, fun(N) when N rem 3 =:= 0 -> clear; (_) -> {set, 0} end) || Table <- [t, u]],
    ok = sexton:delete({db, u}, ?R, ?K),
    around_a_sweep(fun() ->
        ?assertEqual(Before, sexton:range(?T, ?R, <<>>, infinity, #{snapshot => s})),
        ?assertEqual(
            [{key(3), 3}, {key(4), 4}], pairs(sexton:range(?T, ?R, key(3), key(9), #{snapshot => s, limit => 2}))
        ),
        ?assertEqual({ok, 2501}, sexton:fold_all({db, u}, fun(_, Count) -> Count + 1 end, 0, #{snapshot => s}))
    end).

a_snapshot_sees_beneath_a_range_delete(Config) ->
    declare(Config, #{}),
    [write(Key, old) || Key <- [<<"a">>, <<"b">>]],
    ok = sexton:snapshot(db, before),
    ok = sexton:delete_realm(?T, ?R),
    ok = sexton:snapshot(db, emptied),
    write(<<"b">>, new),
    around_a_sweep(fun() ->
        ?assertEqual({[{<<"a">>, old}, {<<"b">>, old}], []}, {at(before), at(emptied)}),
        ?assertEqual([{<<"b">>, new}], pairs(sexton:list(?T, ?R))),
        ?assertEqual([deleted, {value, old}], versions(<<"a">>))
    end),
    ok = sexton:release_snapshot(db, before),
    around_a_sweep(fun() -> ?assertEqual([], at(emptied)) end),
    ?assertEqual({[], 0}, {versions(<<"a">>), status(tombstones)}).

a_snapshot_judges_expiry_at_its_own_time(Config) ->
    declare(Config, #{}),
    write(?K, older),
    ok = sexton:snapshot(db, oldest),
    ok = sexton:put(?T, ?R, ?K, 1, #{ttl => ?HOUR}),
    ok = sexton:snapshot(db, alive),
    sexton_nif:shift_clock(?HOUR),
    ok = sexton:snapshot(db, expired),
    around_a_sweep(fun() ->
        ?assertEqual({[{?K, older}], [{?K, 1}], [], not_found}, {at(oldest), at(alive), at(expired), value(?T, ?K)})
    end),
    ok = sexton:release_snapshot(db, alive),
    around_a_sweep(fun() -> ?assertEqual({[{?K, older}], [], not_found}, {at(oldest), at(expired), value(?T, ?K)}) end),
    ok = sexton:release_snapshot(db, oldest),
    {ok, _} = sexton:reclaim(db),
    ?assertEqual({[], 0}, {versions(?K), status(tombstones)}).

a_clock_that_was_fast_hides_nothing_from_a_snapshot(Config) ->
    declare(Config, #{}),
    ok = sexton:put(?T, ?R, <<"reclaimed">>, 1, #{ttl => 2 * ?HOUR}),
    sexton_nif:shift_clock(?YEAR),
    ?assertMatch({ok, #{discarded := 1}}, sexton:reclaim(db)),
    sexton_nif:shift_clock(0),
    ok = sexton:put(?T, ?R, ?K, 1, #{ttl => ?HOUR}),
    ok = sexton:snapshot(db, s),
    ?assertEqual([{?K, 1}], at(s)).

a_snapshot_ignores_a_later_write_with_an_earlier_time(Config) ->
    declare(Config, #{}),
    write(?K, 1),
    Earlier = sexton:tick(?T),
    ok = sexton:snapshot(db, s),
    [ok = sexton:apply(?T, ?R, Key, {set, Earlier, 2}) || Key <- [?K, <<"other">>]],
    around_a_sweep(fun() -> ?assertEqual({[{?K, 1}], 2}, {at(s), value(?T, ?K)}) end).

a_fold_stays_with_its_snapshot(Config) ->
    declare(Config, #{}),
    each_key(?T, 3, fun(_) -> {set, old} end),
    ok = sexton:snapshot(db, s),
    Retake = fun({_, Value, _}, Values) ->
        ok = sexton:release_snapshot(db, s),
        each_key(?T, 3, fun(_) -> {set, new} end),
        ok = sexton:snapshot(db, s),
        [Value | Values]
    end,
    ?assertEqual({error, {no_such_snapshot, s}}, sexton:fold_all(?T, Retake, [], #{snapshot => s, limit => 1})).

a_snapshot_is_read_across_many_later_keys(Config) ->
    open(Config, #{tables => #{t => #{versions => #{}}}}),
    [ok = sexton:put(?T, ?R, Key, old) || Key <- [key(0), key(20001)]],
    ok = sexton:snapshot(db, s),
    each_key(?T, 20000, fun(_) -> {set, new} end),
    Range = fun(Limit) -> pairs(sexton:range(?T, ?R, <<>>, infinity, #{snapshot => s, limit => Limit})) end,
    [?assertEqual([{key(0), old}, {key(20001), old}], Range(Limit)) || Limit <- [2, infinity]].

a_table_may_become_versioned(Config) ->
    open(Config, #{tables => #{t => #{ttl => ?YEAR}}}),
    ?assertMatch(#{versions := undefined}, sexton:info(?T)),
    write(?K, 1),
    ok = sexton:snapshot(db, too_early),
    write(?K, 2),
    ok = sexton:alter_table(?T, #{versions => #{budget => 1 bsl 20}}),
    ?assertMatch(#{ttl := ?YEAR, versions := #{r := 1, w := 1, budget := 1 bsl 20}}, sexton:info(?T)),
    ok = sexton:snapshot(db, s),
    write(?K, 3),
    around_a_sweep(fun() -> ?assertEqual([{?K, 2}], at(s)) end),
    ?assertEqual({error, not_versioned}, sexton:read(?T, ?R, ?K, #{snapshot => too_early})),
    ?assertEqual({error, {bad_option, versions, undefined}}, sexton:alter_table(?T, #{versions => undefined})).

a_snapshot_outlives_a_restart(Config) ->
    pin_then_overwrite(Config),
    reopen(Config),
    write(?K, 3),
    around_a_sweep(fun() -> ?assertEqual({[s], [{?K, 1}]}, {sexton:snapshots(db), at(s)}) end),
    %% The pin names an epoch that has ended.
    {ok, _} = sexton:retire(db),
    around_a_sweep(fun() -> ?assertEqual([{?K, 1}], at(s)) end),
    ok = sexton:release_snapshot(db, s),
    reopen(Config),
    {ok, _} = sexton:reclaim(db),
    ?assertEqual({[], [{value, 3}]}, {sexton:snapshots(db), versions(?K)}).

a_backup_has_the_snapshots(Config) ->
    pin_then_overwrite(Config),
    ok = sexton:backup(db, dir(Config, "backup")),
    reopen(Config, #{dir => dir(Config, "backup"), read_only => true}),
    ?assertEqual({[s], [{?K, 1}], [{value, 2}, {value, 1}]}, {sexton:snapshots(db), at(s), versions(?K)}),
    ?assertMatch(#{reclaimed_bytes := 0}, plan()),
    ?assertEqual({error, read_only}, sexton:snapshot(db, another)),
    ?assertEqual({error, read_only}, sexton:release_snapshot(db, s)),
    ok = sexton:restore(dir(Config, "backup"), dir(Config, "restored")),
    reopen(Config, #{dir => dir(Config, "restored")}),
    write(?K, 3),
    around_a_sweep(fun() -> ?assertEqual([{?K, 1}], at(s)) end).

released_versions_leave_the_disk_unasked(Config) ->
    open(Config, #{tables => #{t => #{versions => #{}}}, reclaim_interval => 50, compaction_interval => 50}),
    sexton_case:assert_disk_shrinks(?T, fun(Rows) ->
        ok = sexton:snapshot(db, s),
        each_key(?T, Rows, fun(_) -> {set, small} end),
        ok = sexton:release_snapshot(db, s)
    end).

a_forgotten_snapshot_is_named_with_its_cost(Config) ->
    declare(Config, #{}),
    each_key(?T, 100, fun(_) -> {set, ?KB} end),
    Before = os:system_time(millisecond),
    ok = sexton:snapshot(db, forgotten),
    each_key(?T, 100, fun(_) -> clear end),
    {ok, _} = sexton:reclaim(db),
    #{forgotten := #{held_since := Since, held_bytes := Bytes, taken_by := Taker}} = status(snapshots),
    ?assert(Before =< Since andalso Since =< os:system_time(millisecond)),
    ?assert(Bytes >= 100000 andalso Bytes < 120000, Bytes),
    ?assertEqual({status(name), #{forgotten => Bytes}}, {Taker, map_get(snapshots, plan())}),
    assert_mentions(["forgotten", "KiB", "release_snapshot"], sexton:explain(db)),
    assert_mentions(["forgotten", "release_snapshot"], sexton:explain(?T, ?R, key(1))).

snapshots_have_any_name(Config) ->
    declare(Config, #{}),
    Names = [1, 1.5, name, none, undefined, {audit, 2026}, #{a => 1}, [], "name", <<>>, <<"name">>],
    [begin write(?K, Name), ok = sexton:snapshot(db, Name) end || Name <- lists:reverse(Names)],
    reopen(Config),
    ?assertEqual(Names, sexton:snapshots(db)),
    [?assertEqual([{?K, Name}], at(Name)) || Name <- Names],
    ?assertEqual({error, {snapshot_exists, name}}, sexton:snapshot(db, name)),
    ok = sexton:release_snapshot(db, name),
    Unknown = {error, {no_such_snapshot, name}},
    ?assertEqual(ok, sexton:release_snapshot(db, name)),
    ?assertEqual(Unknown, sexton:read(?T, ?R, ?K, #{snapshot => name})),
    ?assertEqual(Unknown, sexton:range(?T, ?R, <<>>, infinity, #{snapshot => name})),
    ok = sexton:snapshot(db, name),
    ?assertEqual([{?K, 1}], at(name)),
    ?assertBadarg("fun", sexton:snapshot(db, {fun erlang:self/0})),
    ?assertMatch({error, {too_large, key, _}}, sexton:read(?T, ?R, <<0:(8 * 16385)>>, #{snapshot => any})),
    ?assertMatch({error, {too_large, _, 1024}}, sexton:snapshot(db, <<0:16384>>)).

%%% Budgets

a_table_over_budget_takes_only_deletes(Config) ->
    exceed_budget(Config),
    {error, {over_budget, Plan} = Reason} = sexton:put(?T, ?R, ?K, 1),
    ?assertMatch(#{fits := false, snapshots := #{hoarder := Bytes}} when Bytes >= 6000, Plan),
    [assert_mentions(["budget", "hoarder"], Text) || Text <- [sexton:format_error(Reason), sexton:explain(db)]],
    Plain = sexton_case:table(lww_register),
    ?assertMatch({error, {over_budget, _}}, sexton:apply_many([{Table, ?R, ?K, {set, 1}} || Table <- [Plain, ?T]])),
    ok = sexton:apply_async(?T, ?R, ?K, {set, 1}),
    ?assertMatch({error, {over_budget, #{fits := false}}}, sexton:await(?T)),
    ?assertEqual({not_found, not_found}, {value(?T, ?K), value(Plain, ?K)}),
    ?assertEqual(ok, sexton:put(Plain, ?R, ?K, 1)),
    ?assertEqual([{key(N), ?KB} || N <- lists:seq(1, 6)], at(hoarder), "a budget forces nothing out"),
    ?assertEqual(ok, sexton:delete(?T, ?R, key(1))),
    ?assertEqual(ok, sexton:delete_realm(?T, ?R)),
    {ok, _} = sexton:reclaim(db),
    ?assertEqual(ok, sexton:put(?T, ?R, ?K, 1)).

a_larger_budget_lets_puts_in_again(Config) ->
    exceed_budget(Config),
    ok = sexton:alter_table(?T, #{versions => #{budget => 20000}}),
    ?assertEqual(ok, sexton:put(?T, ?R, ?K, 1)).

a_budget_outlives_a_restart(Config) ->
    exceed_budget(Config),
    reopen(Config, #{reclaim_interval => 20}),
    until(fun() -> sexton:put(?T, ?R, ?K, 1) =/= ok end),
    ok = sexton:release_snapshot(db, hoarder),
    until(fun() -> sexton:put(?T, ?R, ?K, 1) =:= ok end).

%% Six values fit, but not with the six that a snapshot keeps.
exceed_budget(Config) ->
    declare(Config, #{budget => 10000}),
    each_key(?T, 6, fun(_) -> {set, ?KB} end),
    ok = sexton:snapshot(db, hoarder),
    ok = sexton:apply_many([{?T, ?R, key(N), {set, <<1:8000>>}} || N <- lists:seq(1, 6)]),
    {ok, _} = sexton:reclaim(db),
    ?assertMatch(#{fits := false}, plan()).

%%% Refusals

only_versioned_tables_have_versions(Config) ->
    T = sexton_case:table(Config, lww_register),
    ok = sexton:snapshot(db, s),
    ?assertEqual({error, not_versioned}, sexton:versions(T, ?R, ?K)),
    ?assertEqual({error, not_versioned}, sexton:plan(T)),
    ?assertEqual({error, not_versioned}, sexton:read(T, ?R, ?K, #{snapshot => s})),
    ?assertEqual({error, not_versioned}, sexton:range(T, ?R, <<>>, infinity, #{snapshot => s})),
    Refusal = {error, {registers_only, versions, aw_set}},
    ?assertEqual(Refusal, sexton:open_table(db, aw_set, #{crdt => aw_set, versions => #{}})),
    ?assertEqual(Refusal, sexton:alter_table(sexton_case:table(aw_set), #{versions => #{}})).

bad_settings_are_refused(Config) ->
    declare(Config, #{}),
    [
        ?assertMatch({error, Reason} when element(1, Reason) =:= Kind, Result, Versions)
     || {Kind, Versions} <- [{unknown_option, #{keep => 3}} | [{bad_option, Bad} || Bad <- bad_versions()]],
        Result <- [sexton:open_table(db, u, #{versions => Versions}), sexton:alter_table(?T, #{versions => Versions})]
    ],
    [?assertEqual({error, {bad_option, r, R}}, sexton:read(?T, ?R, ?K, #{r => R})) || R <- [0, most, 1.0]],
    ?assertBadarg("realm", sexton:versions(?T, realm, ?K)),
    ?assertEqual([t], sexton:tables(db)).

bad_versions() ->
    [3, #{r => 0}, #{r => most}, #{w => 0}, #{budget => -1}, #{budget => lots}, #{budget => 1 bsl 64}].

declare(Config, Versions) ->
    open(Config, #{tables => #{t => #{versions => Versions}}}).

pin_then_overwrite(Config) ->
    declare(Config, #{}),
    write(?K, 1),
    ok = sexton:snapshot(db, s),
    write(?K, 2).

write(Key, Value) ->
    ok = sexton:put(?T, ?R, Key, Value).

versions(Key) ->
    {ok, Versions} = sexton:versions(?T, ?R, Key),
    [Version || {Version, _Hlc} <- Versions].

plan() ->
    {ok, Plan} = sexton:plan(?T),
    Plan.

%% The rows at a snapshot, on which a scan and single reads must agree.
at(Snapshot) ->
    {ok, Rows} = sexton:range(?T, ?R, <<>>, infinity, #{snapshot => Snapshot}),
    [?assertEqual({ok, {Value, Hlc}}, sexton:read(?T, ?R, Key, #{snapshot => Snapshot})) || {Key, Value, Hlc} <- Rows],
    pairs({ok, Rows}).
