%% Random writes, expiries, range deletes, erasures, snapshots, sweeps and restarts on one node, beside a map.
-module(deleting_model_SUITE).
-compile([export_all, nowarn_export_all]).

-import(sexton_case, [pairs/1, status/1]).
-import(sexton_random, [pick/1]).

-include("sexton_case_suite.hrl").

-define(KEYS, [<<>>, <<0>>, <<"a">>, <<"a", 0>>, <<"ab">>, <<"b">>, <<"c">>, <<255>>]).
-define(TABLES, #{
    plain => #{}, versioned => #{versions => #{}}, counter => #{crdt => pn_counter}, set => #{crdt => rw_set}
}).

%% `cells' maps `{Table, Key}' to `{Value, Expiry}', with times in hours. A snapshot is the rows that it must read.
-record(model, {hour = 0, cells = #{}, snapshots = #{}}).

all() -> [{group, disk}, {group, memory}].

groups() -> sexton_case:on_both_storages([behaves_as_the_model]).

behaves_as_the_model(Config) ->
    rand:seed(exsss, list_to_integer(os:getenv("SEED", "2027"))),
    open(Config),
    Step = fun(_, Model) -> check(step(rand:uniform(100), Config, Model)) end,
    Last = lists:foldl(Step, #model{}, lists:seq(1, 2500)),
    [ok = sexton:release_snapshot(db, Name) || Name <- sexton:snapshots(db)],
    {ok, _} = sexton:reclaim(db),
    ?assertEqual(0, status(tombstones)),
    Kept = [{Key, Value} || Key <- ?KEYS, {ok, All} <- [sexton:versions({db, versioned}, ?R, Key)], {Value, _} <- All],
    ?assertEqual([{Key, {value, Value}} || {Key, Value} <- rows(versioned, Last)], Kept).

open(Config) ->
    sexton_case:open(Config, #{durability => buffered, tables => ?TABLES}).

step(Choice, _, Model) when Choice =< 64 ->
    write(pick([plain, versioned, versioned, counter, set]), pick(?KEYS), Model);
step(Choice, _, Model) when Choice =< 74 ->
    {Table, Low, High} = {pick(maps:keys(?TABLES)), pick(?KEYS), pick([infinity | ?KEYS])},
    ok = sexton:delete_range({db, Table}, ?R, Low, High),
    without([{Table, Key} || Key <- ?KEYS, Low =< Key, High =:= infinity orelse Key < High], Model);
step(Choice, _, #model{snapshots = Snapshots} = Model) when Choice =< 84 ->
    case rand:uniform(4) of
        Name when is_map_key(Name, Snapshots) ->
            ok = sexton:release_snapshot(db, Name),
            Model#model{snapshots = maps:remove(Name, Snapshots)};
        Name ->
            ok = sexton:snapshot(db, Name),
            Model#model{snapshots = Snapshots#{Name => rows(versioned, Model)}}
    end;
step(Choice, _, #model{hour = Hour} = Model) when Choice =< 88 ->
    sexton_nif:shift_clock((Hour + 1) * ?HOUR),
    Model#model{hour = Hour + 1};
step(Choice, _, Model) when Choice =< 98 ->
    {ok, _} = sexton:(pick([reclaim, reclaim, reclaim, compact, retire]))(db),
    Model;
step(99, _, Model) ->
    {Table, Key} = Cell = {pick(maps:keys(?TABLES)), pick(?KEYS)},
    case sexton:erase(db, [{{db, Table}, ?R, Key}], #{timeout => 50}) of
        {ok, _} -> without([Cell], Model);
        {error, {waiting_for, _, _}} -> without([Cell], Model)
    end;
step(100, Config, Model) ->
    case ?config(storage, Config) of
        disk -> ok = sexton:close(db), open(Config);
        memory -> sexton_case:kill_applier(), ok = sexton:await({db, plain})
    end,
    Model.

write(counter, Key, Model) ->
    Delta = rand:uniform(9) - 5,
    ok = sexton:counter_inc({db, counter}, ?R, Key, Delta),
    with({counter, Key}, {held({counter, Key}, 0, Model) + Delta, infinity}, Model);
write(set, Key, Model) ->
    {How, Member} = Op = {pick([add, add, rmv]), rand:uniform(3)},
    ok = sexton:apply({db, set}, ?R, Key, Op),
    case lists:sort([Member || How =:= add] ++ (held({set, Key}, [], Model) -- [Member])) of
        [] -> without([{set, Key}], Model);
        Members -> with({set, Key}, {Members, infinity}, Model)
    end;
write(Table, Key, #model{hour = Hour} = Model) ->
    Value = rand:uniform(1000000),
    case pick([clear, infinity, infinity, 1, 2]) of
        clear ->
            ok = sexton:delete({db, Table}, ?R, Key),
            without([{Table, Key}], Model);
        infinity ->
            ok = sexton:put({db, Table}, ?R, Key, Value),
            with({Table, Key}, {Value, infinity}, Model);
        Hours ->
            ok = sexton:put({db, Table}, ?R, Key, Value, #{ttl => Hours * ?HOUR - ?HOUR div 2}),
            with({Table, Key}, {Value, Hour + Hours}, Model)
    end.

check(#model{snapshots = Snapshots} = Model) ->
    [assert_reads(Table, #{}, rows(Table, Model)) || Table <- maps:keys(?TABLES)],
    maps:foreach(fun(Name, Rows) -> assert_reads(versioned, #{snapshot => Name}, Rows) end, Snapshots),
    Model.

assert_reads(Table, Options, Rows) ->
    ?assertEqual(Rows, pairs(sexton:range({db, Table}, ?R, <<>>, infinity, Options)), {Table, Options}),
    Key = pick(?KEYS),
    Read = [{Key, Value} || {ok, {Value, _}} <- [sexton:read({db, Table}, ?R, Key, Options)]],
    ?assertEqual([Row || {In, _} = Row <- Rows, In =:= Key], Read, {Table, Options}).

rows(Table, #model{hour = Hour, cells = Cells}) ->
    [{Key, Value} || Key <- ?KEYS, #{{Table, Key} := {Value, Expiry}} <- [Cells], Hour < Expiry].

held(Cell, Default, #model{cells = Cells}) ->
    element(1, maps:get(Cell, Cells, {Default, infinity})).

with(Cell, Content, #model{cells = Cells} = Model) ->
    Model#model{cells = Cells#{Cell => Content}}.

without(Gone, #model{cells = Cells} = Model) ->
    Model#model{cells = maps:without(Gone, Cells)}.
