%% Values with a time to live, on one node. The cases move the wall clock rather than wait.
-module(expiry_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [open/2, reopen/1, reopen/2, value/2, pairs/1, key/1, each_key/3, status/1, dir/2]).
-import(sexton_nif, [shift_clock/1]).

-include("sexton_case_suite.hrl").

-define(T, {db, t}).

all() ->
    [
        {group, disk},
        {group, memory},
        expiry_outlives_a_restart,
        a_backup_expires_too,
        expired_values_leave_the_disk_unasked,
        only_registers_expire,
        bad_times_are_refused
    ].

groups() ->
    sexton_case:on_both_storages([
        an_expired_value_is_hidden_from_every_read,
        a_write_overrides_the_table,
        every_form_of_write_takes_a_ttl,
        an_overwrite_replaces_the_expiry,
        an_older_value_does_not_show_through,
        a_sweep_visits_only_what_has_expired,
        a_deleted_value_is_reclaimed_once,
        a_clock_put_right_shows_the_value_again,
        expiry_goes_by_the_wall_clock,
        altering_the_table_affects_later_writes,
        a_subscriber_sees_the_plain_write
    ]).

an_expired_value_is_hidden_from_every_read(Config) ->
    declare(Config, #{}),
    [write(Key, #{ttl => ?HOUR}) || Key <- [<<"a">>, <<"c">>]],
    [write(Key, #{}) || Key <- [<<"b">>, <<"d">>]],
    ?assertEqual([<<"a">>, <<"b">>, <<"c">>, <<"d">>], live_at(?HOUR div 2)),
    %% This read leaves the row in the cache.
    ?assertEqual(1, value(?T, <<"a">>)),
    ?assertEqual([<<"b">>, <<"d">>], live_at(?HOUR)),
    ?assertEqual(not_found, value(?T, <<"a">>)),
    ?assertEqual([{<<"b">>, 1}], pairs(sexton:range(?T, ?R, <<>>, infinity, #{limit => 1}))),
    ?assertEqual({ok, 2}, sexton:fold_all(?T, fun(_, Count) -> Count + 1 end, 0, #{limit => 1})).

a_write_overrides_the_table(Config) ->
    declare(Config, #{ttl => 2 * ?HOUR}),
    ?assertMatch(#{ttl := 2 * ?HOUR}, sexton:info(?T)),
    write(<<"default">>, #{}),
    [write(Key, #{ttl => Ttl}) || {Key, Ttl} <- [{<<"hour">>, ?HOUR}, {<<"year">>, ?YEAR}, {<<"ever">>, infinity}]],
    ?assertEqual([<<"default">>, <<"ever">>, <<"year">>], live_at(?HOUR)),
    ?assertEqual([<<"ever">>, <<"year">>], live_at(?YEAR - ?HOUR)),
    ?assertEqual([<<"ever">>], live_at(?YEAR)).

every_form_of_write_takes_a_ttl(Config) ->
    declare(Config, #{}),
    Hour = #{ttl => ?HOUR},
    ok = sexton:apply(?T, ?R, key(1), {set, 1}, Hour),
    ok = sexton:apply(?T, ?R, key(2), {set, sexton:tick(?T), 1}, Hour),
    ok = sexton:apply_async(?T, ?R, key(3), {set, 1}, [{ttl, ?HOUR}]),
    ok = sexton:apply_many([{?T, ?R, key(N), {set, 1}} || N <- [4, 5]], Hour),
    ok = sexton:reconcile(?T, ?R, key(6), 1, Hour),
    ?assertEqual(6, length(live_at(0))),
    ?assertEqual([], live_at(?HOUR)),
    ok = sexton:reconcile(?T, ?R, key(6), 1),
    ?assertEqual([key(6)], live_at(?YEAR)).

an_overwrite_replaces_the_expiry(Config) ->
    declare(Config, #{}),
    Histories = [
        {<<"lifted">>, [?HOUR, infinity]},
        {<<"longer">>, [?HOUR, 3 * ?HOUR]},
        {<<"set">>, [infinity, ?HOUR]},
        {<<"shorter">>, [3 * ?HOUR, ?HOUR]}
    ],
    [write(Key, #{ttl => Ttl}) || {Key, Ttls} <- Histories, Ttl <- Ttls],
    ?assertEqual([<<"lifted">>, <<"longer">>], live_at(2 * ?HOUR)),
    ?assertEqual(2, status(tombstones)),
    ?assertMatch({ok, #{discarded := 2}}, sexton:reclaim(db)),
    write(<<"shorter">>, #{}),
    ?assertEqual([<<"lifted">>, <<"shorter">>], live_at(4 * ?HOUR)),
    ?assertMatch({ok, #{discarded := 1}}, sexton:reclaim(db)),
    ?assertEqual({[<<"lifted">>, <<"shorter">>], 0}, {live_at(?YEAR), status(tombstones)}).

an_older_value_does_not_show_through(Config) ->
    declare(Config, #{}),
    Earlier = sexton:tick(?T),
    write(?K, #{ttl => ?HOUR}),
    shift_clock(?HOUR),
    ?assertEqual(ok, sexton:apply(?T, ?R, ?K, {set, Earlier, older})),
    ?assertEqual(not_found, value(?T, ?K)),
    ?assertMatch({ok, #{discarded := 1}}, sexton:reclaim(db)),
    ?assertEqual({error, too_old}, sexton:apply(?T, ?R, ?K, {set, Earlier, older})),
    ?assertEqual(not_found, value(?T, ?K)).

a_sweep_visits_only_what_has_expired(Config) ->
    declare(Config, #{ttl => ?YEAR}),
    each_key(?T, 20000, fun(N) -> {set, N} end),
    [write(key(N), #{ttl => ?HOUR}) || N <- lists:seq(1000, 10000, 1000)],
    ?assertMatch({ok, #{scanned := 0}}, sexton:reclaim(db)),
    shift_clock(?HOUR),
    ?assertEqual(10, status(tombstones)),
    ?assertMatch({ok, #{scanned := 10, discarded := 10}}, sexton:reclaim(db)),
    ?assertEqual(19990, length(live_at(0))),
    shift_clock(?YEAR),
    ?assertMatch({ok, #{discarded := 19990}}, sexton:reclaim(db)),
    ?assertEqual({[], 0}, {live_at(0), status(tombstones)}).

a_deleted_value_is_reclaimed_once(Config) ->
    declare(Config, #{ttl => ?HOUR}),
    [write(Key, #{}) || Key <- [<<"deleted">>, <<"in range">>]],
    ok = sexton:delete(?T, ?R, <<"deleted">>),
    ok = sexton:delete_range(?T, ?R, <<"i">>, <<"j">>),
    {ok, _} = sexton:reclaim(db),
    [write(Key, #{ttl => infinity}) || Key <- [<<"deleted">>, <<"in range">>]],
    shift_clock(?HOUR),
    ?assertEqual(0, status(tombstones)),
    ?assertMatch({ok, #{discarded := 0}}, sexton:reclaim(db)),
    ?assertEqual([<<"deleted">>, <<"in range">>], live_at(?HOUR)).

a_clock_put_right_shows_the_value_again(Config) ->
    declare(Config, #{ttl => ?HOUR}),
    write(?K, #{}),
    shift_clock(?YEAR),
    ?assertEqual(not_found, value(?T, ?K)),
    shift_clock(0),
    ?assertMatch({ok, #{discarded := 0}}, sexton:reclaim(db)),
    ?assertEqual(1, value(?T, ?K)).

%% A write under a fast clock leaves the hybrid clock ahead for good.
expiry_goes_by_the_wall_clock(Config) ->
    declare(Config, #{ttl => ?HOUR}),
    write(<<"before">>, #{}),
    shift_clock(?YEAR),
    write(<<"fast">>, #{ttl => infinity}),
    shift_clock(0),
    write(<<"later">>, #{}),
    ?assertMatch({ok, #{discarded := 0}}, sexton:reclaim(db)),
    ?assertEqual([<<"before">>, <<"fast">>, <<"later">>], live_at(0)),
    ?assertEqual([<<"fast">>], live_at(?HOUR)).

altering_the_table_affects_later_writes(Config) ->
    declare(Config, #{}),
    {ok, Handle} = sexton:open_table(db, t, #{ttl => 1}),
    ?assertMatch(#{ttl := infinity}, sexton:info(Handle), "opening alters nothing"),
    write(<<"before">>, #{}),
    ok = sexton:alter_table(?T, #{ttl => ?HOUR}),
    ok = sexton:put(Handle, ?R, <<"during">>, 1),
    ok = sexton:alter_table(Handle, #{ttl => infinity}),
    write(<<"after">>, #{}),
    ?assertEqual([<<"after">>, <<"before">>], live_at(?HOUR)).

a_subscriber_sees_the_plain_write(Config) ->
    declare(Config, #{ttl => ?HOUR}),
    {ok, Ref} = sexton:subscribe(?T),
    write(?K, #{}),
    ?assertMatch(#{key := ?K, op := {set, 1}}, receive {sexton, Ref, Change} -> Change end).

%%% On disk

expiry_outlives_a_restart(Config) ->
    declare(Config, #{ttl => ?HOUR}),
    write(<<"before">>, #{}),
    shift_clock(?HOUR div 2),
    reopen(Config),
    write(<<"later">>, #{}),
    ?assertEqual([<<"later">>], live_at(?HOUR)),
    reopen(Config),
    ?assertEqual(1, status(tombstones)),
    ?assertMatch({ok, #{discarded := 1}}, sexton:reclaim(db)),
    ?assertEqual([], live_at(2 * ?HOUR)).

a_backup_expires_too(Config) ->
    declare(Config, #{ttl => ?HOUR}),
    write(?K, #{}),
    ok = sexton:backup(db, dir(Config, "backup")),
    reopen(Config, #{dir => dir(Config, "backup"), read_only => true}),
    ?assertEqual({[?K], []}, {live_at(0), live_at(?HOUR)}),
    ?assertEqual({error, read_only}, sexton:alter_table(?T, #{ttl => infinity})),
    ok = sexton:restore(dir(Config, "backup"), dir(Config, "restored")),
    reopen(Config, #{dir => dir(Config, "restored")}),
    ?assertMatch(#{ttl := ?HOUR}, sexton:info(?T)),
    ?assertMatch({ok, #{discarded := 1}}, sexton:reclaim(db)).

expired_values_leave_the_disk_unasked(Config) ->
    open(Config, #{tables => #{t => #{ttl => ?HOUR}}, reclaim_interval => 50, compaction_interval => 50}),
    sexton_case:assert_disk_shrinks(?T, fun(_Rows) -> shift_clock(?HOUR) end).

%%% Refusals

only_registers_expire(Config) ->
    declare(Config, #{}),
    [
        begin
            Refusal = {error, {registers_only, ttl, Crdt}},
            ?assertEqual(Refusal, sexton:open_table(db, Crdt, #{crdt => Crdt, ttl => ?HOUR})),
            Table = sexton_case:table(Crdt),
            Op = sexton_samples:op(Crdt, new),
            ?assertEqual(Refusal, sexton:alter_table(Table, #{ttl => ?HOUR})),
            ?assertEqual(Refusal, sexton:apply(Table, ?R, ?K, Op, #{ttl => ?HOUR})),
            ?assertEqual(Refusal, sexton:apply_many([{?T, ?R, ?K, {set, 1}}, {Table, ?R, ?K, Op}], #{ttl => ?HOUR})),
            ?assertEqual({not_found, not_found}, {value(Table, ?K), value(?T, ?K)})
        end
     || Crdt <- sexton_samples:crdts() -- [lww_register]
    ].

bad_times_are_refused(Config) ->
    declare(Config, #{}),
    [
        ?assertEqual({error, {bad_option, ttl, Ttl}}, Call(#{ttl => Ttl}))
     || Ttl <- [-1, 1.5, never, "1000", 1 bsl 64],
        Call <- [
            fun(Options) -> sexton:put(?T, ?R, ?K, 1, Options) end,
            fun(Options) -> sexton:open_table(db, u, Options) end,
            fun(Options) -> sexton:alter_table(?T, Options) end,
            fun(Options) -> sexton:open(other, #{storage => memory, tables => #{t => Options}}) end
        ]
    ],
    ?assertEqual({error, {unknown_option, crdt}}, sexton:alter_table(?T, #{crdt => aw_set})),
    ?assertEqual({[], [t]}, {live_at(0), sexton:tables(db)}).

declare(Config, Options) ->
    open(Config, #{tables => #{t => Options}}).

write(Key, Options) ->
    ok = sexton:put(?T, ?R, Key, 1, Options).

%% Leaves the clock that far ahead.
live_at(Millis) ->
    shift_clock(Millis),
    [Key || {Key, _} <- pairs(sexton:list(?T, ?R))].
