%% The calls that `bench_calls_SUITE' times, as `{Label, Work, Call}'. Each checks its own result.
-module(bench_calls).

-export([units/1, groups/3]).

-define(DB, (bench_sexton:db())).
-define(R, <<"r">>).
-define(BIG, <<"big">>).
-define(K, <<"k">>).
-define(BATCH, 500).
-define(SMALL, 10).

-define(LOOKUP, #{lookup => 1}).
-define(REQUEST, #{request => 1}).
-define(COMMIT, #{commit => 1}).
-define(ROUND, #{round => 1}).
-define(SCAN(Rows), #{request => 1, scanned => Rows}).
-define(WRITE(Rows), #{commit => 1, written => Rows}).

-define(GROW_ONLY, [max_register, min_register, g_counter, pn_counter, g_set]).
-define(CRDTS, [lww_register, mv_register, two_p_set, aw_set, rw_set, aw_map, rw_map, ew_flag, dw_flag | ?GROW_ONLY]).

%% `{Unit, Count, Call}', where the call does that many of the unit.
units(Large) ->
    T = filled(units, #{}, Large),
    [
        {lookup, 1, fun(N) -> {ok, _} = sexton:read(T, ?R, key(N)) end},
        {request, 1, fun(_) -> ok = sexton:await(T) end},
        {commit, 1, fun(N) -> ok = sexton:put(T, ?R, key(N), value(N)) end},
        {round, 1, fun(N) -> ok = sexton:put(T, ?R, key(N), value(N), #{w => all}) end},
        {written, Large, fun(_) -> ok = fill(T, lww_register, ?R, Large) end},
        {scanned, Large, fun(_) -> {ok, [_ | _]} = sexton:list(T, ?R) end}
    ].

%% Each group sets up its tables when its turn comes.
groups(Setting, Large, Spare) ->
    [fun() -> registers(Large) end, fun() -> versioned(Large) end] ++
        [fun() -> [{["`", atom_to_list(C), "`: ", L], W, F} || {L, W, F} <- crdt(C, Large)] end || C <- ?CRDTS] ++
        [fun() -> database(Large) end] ++ [fun() -> files(Spare) end || Setting =:= disk].

registers(Large) ->
    T = filled(registers, #{}, Large),
    Big = rand:bytes(100000),
    Count = fun(_, Sum) -> Sum + 1 end,
    [
        {"`read` of an absent key", ?LOOKUP, fun(N) -> {error, not_found} = sexton:read(T, <<"none">>, key(N)) end},
        {"`read` by names", ?LOOKUP, fun(N) -> {ok, _} = sexton:read({?DB, registers}, ?R, key(N)) end},
        {"`read`, `r => all`", ?ROUND, fun(N) -> {ok, _} = sexton:read(T, ?R, key(N), #{r => all}) end},
        {"`fold`", ?SCAN(Large), fun(_) -> {ok, Large} = sexton:fold(T, ?R, <<>>, infinity, Count, 0) end},
        {"`fold_all`", ?SCAN(Large), fun(_) -> {ok, Large} = sexton:fold_all(T, Count, 0) end},
        {"`reconcile`, unchanged", ?COMMIT, fun(N) -> ok = sexton:reconcile(T, ?R, key(N), value(N)) end},
        {"`put` of 100 kB", ?WRITE(100), fun(N) -> ok = sexton:put(T, ?BIG, key(N), Big) end},
        {"`put` with a `ttl`", ?COMMIT, fun(N) -> ok = sexton:put(T, ?R, key(N), N, #{ttl => 3600000}) end},
        {"`apply` with a timestamp", ?COMMIT, fun(N) -> ok = sexton:apply(T, ?R, key(N), {set, sexton:tick(T), N}) end},
        {"`apply_async`", #{written => 1}, fun(N) -> ok = sexton:apply_async(T, ?R, key(N), {set, N}) end},
        {"`tick`", ?LOOKUP, fun(_) -> true = is_integer(sexton:tick(T)) end},
        {"`info` of a table", ?REQUEST, fun(_) -> #{crdt := _} = sexton:info(T) end},
        {"`explain` of a key", ?REQUEST, fun(N) -> [_ | _] = sexton:explain(T, ?R, key(N)) end},
        {"`subscribe`, `unsubscribe`", #{request => 2}, fun(_) -> sexton:unsubscribe(ok(sexton:subscribe(T))) end},
        {"`put`, until a subscriber hears", ?COMMIT, {
            fun(_) -> ok(sexton:subscribe(T)) end,
            fun(Ref) -> ok = sexton:put(T, ?R, ?K, 1), receive {sexton, Ref, #{}} -> sexton:unsubscribe(Ref) end end
        }},
        {"`erase`", #{round => 4, written => Large}, fun(N) -> {ok, _} = sexton:erase(?DB, [{T, ?R, key(N)}]) end}
    ].

versioned(Large) ->
    T = filled(versioned, #{versions => #{}}, Large),
    ok = sexton:snapshot(?DB, old),
    ok = fill(T, lww_register, ?R, Large),
    Old = #{snapshot => old},
    [
        {"`put`, versioned", ?COMMIT, fun(N) -> ok = sexton:put(T, ?R, key(N), value(N)) end},
        {"`apply_many`, versioned", #{written => Large}, fun(_) -> ok = fill(T, lww_register, ?R, Large) end},
        {"`read` at a snapshot", ?SCAN(5), fun(N) -> {ok, _} = sexton:read(T, ?R, key(N), Old) end},
        {"`range` at a snapshot", ?SCAN(5 * Large), fun(_) -> ok(sexton:range(T, ?R, <<>>, infinity, Old)) end},
        {"`versions`", ?SCAN(5), fun(N) -> [_, _ | _] = ok(sexton:versions(T, ?R, key(N))) end},
        {"`plan`", #{round => 1, scanned => 5 * Large}, fun(_) -> #{fits := true} = ok(sexton:plan(T)) end},
        {"`alter_table`", ?COMMIT, fun(N) -> ok = sexton:alter_table(T, #{versions => #{budget => N bsl 40}}) end},
        {"`snapshots`", ?REQUEST, fun(_) -> [old] = sexton:snapshots(?DB) end},
        {"`status` with a snapshot", ?REQUEST, fun(_) -> #{snapshots := #{old := _}} = sexton:status(?DB) end},
        {"`snapshot`, `release_snapshot`", #{commit => 2}, {
            fun(N) -> N =:= 1 andalso (ok = sexton:release_snapshot(?DB, old)), N end,
            fun(N) -> ok = sexton:snapshot(?DB, N), ok = sexton:release_snapshot(?DB, N) end
        }}
    ].

crdt(Crdt, Large) ->
    T = filled(Crdt, #{crdt => Crdt}, ?BATCH),
    Few = #{limit => ?SMALL},
    Doomed = fun(_) -> ok = fill(T, Crdt, <<"doomed">>, ?BATCH), <<"doomed">> end,
    [
        {"first `read`", ?REQUEST, fun(N) -> {ok, _} = sexton:read(T, ?R, key(N)) end},
        {"`read` again", ?LOOKUP, fun(_) -> {ok, _} = sexton:read(T, ?R, key(1)) end},
        {"`range` of 10", ?SCAN(?SMALL), fun(_) -> ok(sexton:range(T, ?R, <<>>, infinity, Few)) end},
        {"`list` of 500", ?SCAN(?BATCH), fun(_) -> ?BATCH = length(ok(sexton:list(T, ?R))) end},
        {"`apply`", ?COMMIT, fun(N) -> ok = sexton:apply(T, ?R, ?K, op(Crdt, N)) end},
        {"`apply_many` of 500", ?WRITE(?BATCH), fun(N) -> ok = fill(T, Crdt, key(N, realm), ?BATCH) end},
        {"`delete_range` of 500", ?COMMIT, {Doomed, fun(R) -> ok = sexton:delete_range(T, R, <<>>, infinity) end}}
    ] ++ [Call || not lists:member(Crdt, ?GROW_ONLY), Call <- deletes(Crdt, T)] ++ specific(Crdt, T, Large).

deletes(Crdt, T) ->
    Bury = fun(N) ->
        {ok, _} = settle_and_reclaim(),
        ok = fill(T, Crdt, key(N, dead), ?BATCH),
        ok = sexton:apply_many([{T, key(N, dead), key(Id), clear} || Id <- lists:seq(1, ?BATCH)]),
        sexton:sync(?DB)
    end,
    [
        {"`delete`", ?COMMIT, fun(N) -> ok = sexton:delete(T, ?R, key(N)) end},
        {"`reclaim` of 500", ?WRITE(?BATCH), {Bury, fun(ok) -> {ok, _} = sexton:reclaim(?DB) end}}
    ].

specific(Crdt, T, _) when Crdt =:= g_counter; Crdt =:= pn_counter ->
    [{"`counter_inc`", ?COMMIT, fun(N) -> ok = sexton:counter_inc(T, ?R, ?K, N) end}];
specific(Crdt, T, Large) ->
    Update = fun(N) -> ok = sexton:map_update(T, ?R, ?K, #{put => #{N => N}}) end,
    case op(Crdt, 1) of
        {add, _} -> collection(Crdt, T, Large);
        {put, _, _} -> [{"`map_update`", ?COMMIT, Update} | collection(Crdt, T, Large)];
        _ -> []
    end.

collection(Crdt, T, Large) ->
    Grow = fun(Key, Count) -> ok = sexton:apply_batch(T, ?BIG, Key, [op(Crdt, N) || N <- lists:seq(1, Count)]) end,
    Grow(?K, Large),
    Read = fun(_) -> {ok, _} = sexton:read(T, ?BIG, ?K) end,
    Add = fun(N) -> ok = sexton:apply(T, ?BIG, ?K, op(Crdt, Large + N)) end,
    [
        {"`apply` to a large cell", ?COMMIT, Add},
        {"`read` of a large cell, after a write", ?SCAN(Large), {Add, Read}},
        {"`apply_batch` of 500", ?WRITE(?BATCH), fun(N) -> Grow(key(N), ?BATCH) end}
    ] ++
        [
            Call
         || Crdt =/= g_set,
            Call <- [
                {"removal from a large cell", ?COMMIT, fun(N) -> ok = sexton:apply(T, ?BIG, ?K, {rmv, key(N)}) end},
                {"`delete` of a large cell", ?WRITE(Large), {
                    fun(N) -> Grow(key(N, whole), Large), N end,
                    fun(N) -> ok = sexton:delete(T, ?BIG, key(N, whole)) end
                }}
            ]
        ].

database(Large) ->
    T = filled(database, #{}, Large),
    Put = fun(N) -> ok = sexton:put(T, ?R, key(N), N) end,
    [
        {"`status`", ?REQUEST, fun(_) -> #{state := ready} = sexton:status(?DB) end},
        {"`members`", ?REQUEST, fun(_) -> [_ | _] = sexton:members(?DB) end},
        {"`explain`", ?REQUEST, fun(_) -> [_ | _] = sexton:explain(?DB) end},
        {"`info`", ?REQUEST, fun(_) -> #{kind := db} = sexton:info(?DB) end},
        {"`tables`", ?REQUEST, fun(_) -> [_ | _] = sexton:tables(?DB) end},
        {"`strays`", ?REQUEST, fun(_) -> [] = sexton:strays(?DB) end},
        {"`adopt_strays`, of none", ?COMMIT, fun(_) -> ok = sexton:adopt_strays(?DB, all) end},
        {"`discard_strays`, of none", ?COMMIT, fun(_) -> ok = sexton:discard_strays(?DB, all) end},
        {"`erasures`", ?REQUEST, fun(_) -> [_ | _] = sexton:erasures(?DB) end},
        {"`await_ready`", ?REQUEST, fun(_) -> ok = sexton:await_ready(?DB, infinity) end},
        {"`stability_point`", ?REQUEST, fun(_) -> {ok, _} = sexton:stability_point(?DB) end},
        {"`open_table`, declared", ?REQUEST, fun(_) -> {ok, _} = sexton:open_table(?DB, database) end},
        {"`sync`", #{round => 2}, {Put, fun(_) -> ok = sexton:sync(?DB) end}},
        {"`compact`", ?COMMIT, {Put, fun(_) -> {ok, _} = sexton:compact(?DB) end}},
        {"`reclaim`, of nothing", ?COMMIT, {fun(_) -> settle_and_reclaim() end, fun(_) -> ok(sexton:reclaim(?DB)) end}},
        {"`retire`", ?ROUND, fun(_) -> {ok, _} = sexton:retire(?DB) end},
        {"`delete_realm`", ?COMMIT, fun(N) -> ok = sexton:delete_realm(T, key(N, realm)) end},
        {"`put` beside those deleted realms", ?COMMIT, Put},
        {"`range` of 10 beside them", ?SCAN(?SMALL), fun(_) ->
            [_ | _] = ok(sexton:range(T, ?R, <<>>, infinity, #{limit => ?SMALL}))
        end},
        {"`open_table`, new", ?COMMIT, fun(N) -> {ok, _} = sexton:open_table(?DB, binary_to_atom(key(N, table))) end}
    ].

%% On a database of one row, which has about ten files to write or remove.
files(Dir) ->
    [Live, Backup, Restored] = [filename:join(Dir, Name) || Name <- ["live", "backup", "restored"]],
    Open = fun(_) -> {ok, _} = sexton:open(spare, #{dir => Live, tables => [t]}) end,
    Close = fun(_) -> ok = sexton:close(spare) end,
    Write = fun(N) -> Close(N), Open(N), ok = sexton:put({spare, t}, ?R, ?K, N) end,
    Copy = fun(_) -> ok = sexton:backup(spare, Backup) end,
    Restore = fun(_) -> ok = sexton:restore(Backup, Restored) end,
    Destroy = fun(_) -> ok = sexton:destroy(Restored) end,
    Files = #{commit => 10},
    [
        {"`close`", Files, {Write, Close}},
        {"`open`", Files, {Close, Open}},
        {"`backup`", Files, {fun(N) -> Write(N), file:del_dir_r(Backup) end, Copy}},
        {"`restore`", Files, {fun(_) -> file:del_dir_r(Restored) end, Restore}},
        {"`destroy`", Files, {fun(N) -> file:del_dir_r(Restored), Restore(N) end, Destroy}}
    ].

settle_and_reclaim() ->
    ok = sexton:sync(?DB),
    sexton:reclaim(?DB).

filled(Name, Options, Count) ->
    {ok, T} = sexton:open_table(?DB, Name, Options),
    ok = fill(T, maps:get(crdt, Options, lww_register), ?R, Count),
    T.

fill(T, Crdt, Realm, Count) ->
    bench_rows:stream(fun(Ids) -> sexton:apply_many([{T, Realm, key(Id), op(Crdt, Id)} || Id <- Ids]) end, 1, Count).

op(Crdt, N) when Crdt =:= lww_register; Crdt =:= mv_register -> {set, value(N)};
op(Crdt, N) when Crdt =:= max_register; Crdt =:= min_register -> {set, N};
op(Crdt, N) when Crdt =:= g_counter; Crdt =:= pn_counter -> {inc, N};
op(Crdt, N) when Crdt =:= aw_map; Crdt =:= rw_map -> {put, key(N), N};
op(Crdt, _) when Crdt =:= ew_flag; Crdt =:= dw_flag -> enable;
op(_Set, N) -> {add, key(N)}.

%% Cheap to make, since it is made on the clock.
key(N) -> <<(N * 2654435761):32, N:96>>.

key(N, Kind) -> <<(atom_to_binary(Kind))/binary, (integer_to_binary(N))/binary>>.

value(N) -> <<N:800>>.

ok({ok, Result}) -> Result.
