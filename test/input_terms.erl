%% The kind of every argument of every public function, with a good term of each kind and ways to spoil it.
%% No binary or string here can name a path outside the working directory, and no atom can name a node.
-module(input_terms).

-export([kinds/3, well_formed/2, spoiled/3, junk/1]).

-import(sexton_random, [pick/1]).

-include("sexton_test.hrl").

-define(CELL, register, realm, binary).
-define(RANGE, register, realm, binary, bound).
-define(VERSION, #{key => ?K, value => ?K, origin => a, seq => 1, vv => #{a => 1}}).

%% A function that is missing here fails the suite. Any term is a good `term'.
kinds(sexton, await, 2) -> [register, options];
kinds(sexton, Function, 1) when Function =:= why; Function =:= explain -> [db];
kinds(Module, Function, Arity) -> element(1, lists:split(Arity, longest(Module, Function))).

longest(sexton, Function) ->
    Signatures = [
        {[open], [new_name, open_options]},
        {[child_spec], [child_options]},
        {[close, tables, members, sync, stability_point, reclaim, compact, retire, status, strays], [db]},
        {[snapshots, erasures], [db]},
        {[metrics], [dbs]},
        {[info], [db_or_table]},
        {[open_table], [db, new_name, options]},
        {[alter_table], [register, options]},
        {[close_table, tick, shard_count, subscribe, plan], [register]},
        {[put, reconcile], [?CELL, term, options]},
        {[delete, read, await, shard_for, why, explain, versions], [?CELL, options]},
        {[apply, apply_async], [?CELL, op, options]},
        {[apply_many], [writes, options]},
        {[apply_batch, apply_batch_async], [map, realm, binary, ops, options]},
        {[map_update], [map, realm, binary, map_edit, options]},
        {[counter_inc], [counter, realm, binary, integer, options]},
        {[range, range_all, delete_range], [?RANGE, options]},
        {[list, delete_realm], [register, realm, options]},
        {[fold], [?RANGE, folder, term, options]},
        {[fold_all], [register, folder, term, options]},
        {[unfold_key], [folded_key]},
        {[unsubscribe], [reference]},
        {[await_ready], [db, timeout]},
        {[join], [db, node, options]},
        {[leave], [db, node]},
        {[format_error], [term]},
        {[adopt_strays, discard_strays], [db, stray_ids]},
        {[snapshot], [db, new_label]},
        {[release_snapshot], [db, label]},
        {[erase], [db, targets, options]},
        {[backup], [db, new_dir]},
        {[restore], [backup_dir, new_dir]},
        {[destroy], [backup_dir]}
    ],
    signature(Function, Signatures);
longest(sexton_metrics, prometheus) ->
    [dbs];
longest(sexton_hlc, Function) ->
    signature(Function, [{[new, decode], [hlc]}, {[now, peek, update], [clock, hlc]}, {[encode], [millis, count]}]);
longest(sexton_quorum, Function) ->
    signature(Function, [{[plan, recovery], [cluster, replica]}, {[apply_plan], [plan, cluster]}]);
longest(sexton_bondy, stability_point) ->
    [frontiers, events, hlc, origins];
longest(sexton_bondy_projection, Function) ->
    Signatures = [
        {[open], [term, term, term, open_options]},
        {[options], [open_options]},
        {[close, info, sync], [projection]},
        {[get, delete, head], [projection, binary, binary, head_options]},
        {[put_batch, write_batch], [projection, puts, cells]},
        {[range], [projection, binary, binary, bound, page]},
        {[cell_keys], [projection, scope, page]},
        {[clear], [projection, index]},
        {[sweep], [projection, scope, crdt, hlc, sweep_options]}
    ],
    signature(Function, Signatures).

signature(Function, Signatures) ->
    case [Kinds || {Functions, Kinds} <- Signatures, lists:member(Function, Functions)] of
        [Kinds] -> Kinds;
        [] -> error({no_signature, Function})
    end.

well_formed(Table, #{db := Db}) when Table =:= register; Table =:= map; Table =:= counter ->
    {ok, Handle} = sexton:open_table(Db, Table, maps:with([crdt], sexton:info({Db, Table}))),
    pick([Handle, {Db, Table}, {db, Table}]);
well_formed(db, #{db := Db}) -> pick([Db, db]);
well_formed(dbs, #{db := Db}) -> pick([Db, [Db]]);
well_formed(db_or_table, World) -> well_formed(pick([db, register]), World);
well_formed(projection, #{projection := Projection}) -> Projection;
well_formed(new_dir, #{dir := Dir}) -> filename:join(Dir, "new");
well_formed(backup_dir, #{dir := Dir}) -> filename:join(Dir, "backup");
well_formed(open_options, World) -> #{dir => well_formed(new_dir, World)};
well_formed(child_options, _) -> #{name => other};
well_formed(new_name, _) -> other;
well_formed(node, _) -> node();
well_formed(realm, _) -> ?R;
well_formed(Kind, _) when Kind =:= binary; Kind =:= term; Kind =:= new_label -> ?K;
well_formed(label, _) -> held;
well_formed(bound, _) -> infinity;
well_formed(folded_key, _) -> <<"realm", 0, "key">>;
well_formed(op, _) -> {set, 2};
well_formed(ops, _) -> [{put, b, 2}, {rmv, a}];
well_formed(map_edit, _) -> #{put => #{b => 2}, rmv => [a]};
well_formed(writes, _) -> [{{db, register}, ?R, ?K, clear}, {{db, counter}, ?R, ?K, {inc, 1}}];
well_formed(targets, _) -> [{{db, register}, ?R}, {{db, map}, ?R, ?K}, {{db, counter}, ?R, <<>>, infinity}];
well_formed(folder, _) -> fun(_Row, Acc) -> Acc end;
well_formed(reference, _) -> make_ref();
well_formed(clock, _) -> sexton_hlc:new();
well_formed(Kind, _) when Kind =:= stray_ids; Kind =:= origins -> [?K];
well_formed(replica, _) -> a;
well_formed(cluster, _) -> #{r => 1, replicas => #{a => #{up => true, vv => #{a => 1}, versions => [?VERSION]}}};
well_formed(plan, _) -> #{reclaimed => [?VERSION]};
well_formed(frontiers, _) -> [#{?K => 1}];
well_formed(events, _) -> [{1, ?K, 1}];
well_formed(head_options, _) -> #{value_column => false};
well_formed(puts, _) -> [{?R, ?R, ?K}];
well_formed(cells, _) -> [{?R, ?K}];
well_formed(scope, _) -> {bucket, ?R};
well_formed(index, _) -> {suffix, index};
well_formed(crdt, _) -> lww_register;
well_formed(page, _) -> #{limit => 1};
well_formed(sweep_options, _) -> #{max_cells => 1};
well_formed(options, _) -> #{};
well_formed(_Number, _) -> 5000.

%% Good arguments, but for the one at `Position'.
spoiled(Kinds, Position, World) ->
    [
        if N =:= Position -> malformed(Kind, World); true -> well_formed(Kind, World) end
     || {N, Kind} <- lists:enumerate(Kinds)
    ].

malformed(Kind, World) ->
    Good = well_formed(Kind, World),
    Term = pick([nested(3), spoil(Good)]),
    case {near_misses(Kind, Good), rand:uniform(2), may_fit(Kind, Term, Good)} of
        {[_ | _] = Misses, 1, _} -> pick(Misses);
        {_, _, true} -> malformed(Kind, World);
        {_, _, false} -> Term
    end.

near_misses(Kind, Good) when Kind =:= options; Kind =:= open_options ->
    Keys = [
        timeout, w, r, ttl, limit, data, crdt, versions, dir, storage, durability, tables, members, seeds,
        member_name, cluster, transport, sync_interval, memory_budget, compression, read_only, bogus, "timeout"
    ],
    Values = [-1, 1.5, {1}, [1 | 2], <<1:1>>, self(), #{r => -1}, [{t, 1}]],
    Options = Good#{pick(Keys) => pick(Values)},
    [Options, maps:to_list(Options)];
near_misses(realm, _) ->
    [<<"re", 0, "alm">>];
near_misses(Kind, _) when Kind =:= new_dir; Kind =:= backup_dir ->
    [<<>>, "", <<"a", 0>>, [$a, 0], [16#d800], [$a | b]];
near_misses(Kind, _) when Kind =:= label; Kind =:= new_label ->
    [fun self/0, [{fun self/0}], binary:copy(?K, 1000)];
near_misses(_Kind, _) ->
    [].

%% Replaces, drops or adds a part, at any depth.
spoil(Tuple) when element(1, Tuple) =:= sexton_db; element(1, Tuple) =:= sexton_table ->
    list_to_tuple([if is_reference(Field) -> spoil(Field); true -> Field end || Field <- tuple_to_list(Tuple)]);
spoil(Tuple) when tuple_size(Tuple) > 0 ->
    N = rand:uniform(tuple_size(Tuple)),
    pick([setelement(N, Tuple, spoil(element(N, Tuple))), erlang:append_element(Tuple, 1.5), tuple_to_list(Tuple)]);
spoil([Head | Tail]) ->
    pick([[spoil(Head) | Tail], [Head | spoil(Tail)], [Head | tail]]);
spoil(Map) when map_size(Map) > 0 ->
    Key = pick(maps:keys(Map)),
    Map#{Key := spoil(map_get(Key, Map))};
spoil(_Leaf) ->
    pick([-1.5, self(), fun self/0, <<1:1>>, {}]).

%% Errs towards `true': the suite needs terms that are surely malformed, and not all of those.
may_fit(dbs, Term, _) -> is_atom(Term) orelse is_list_of(fun is_atom/1, Term);
may_fit(Kind, Term, _) when Kind =:= db; Kind =:= db_or_table; Kind =:= new_name; Kind =:= node -> is_atom(Term);
may_fit(realm, Term, _) -> is_binary(Term) andalso binary:match(Term, <<0>>) =:= nomatch;
may_fit(folded_key, Term, _) -> is_binary(Term) andalso binary:match(Term, <<0>>) =/= nomatch;
may_fit(binary, Term, _) -> is_binary(Term);
may_fit(bound, Term, _) -> is_binary(Term) orelse Term =:= infinity;
may_fit(timeout, Term, _) -> Term =:= infinity orelse within(Term, 1 bsl 32);
may_fit(hlc, Term, _) -> within(Term, 1 bsl 64);
may_fit(millis, Term, _) -> within(Term, 1 bsl 48);
may_fit(count, Term, _) -> within(Term, 1 bsl 16);
may_fit(integer, Term, _) -> is_integer(Term) andalso within(Term + (1 bsl 63), 1 bsl 64);
may_fit(Kind, Term, _) when Kind =:= reference; Kind =:= clock -> is_reference(Term);
may_fit(Kind, _, _) when Kind =:= label; Kind =:= new_label -> true;
may_fit(Kind, Term, _) when Kind =:= new_dir; Kind =:= backup_dir -> is_binary(Term) orelse io_lib:deep_char_list(Term);
may_fit(Kind, Term, _) when Kind =:= stray_ids; Kind =:= origins -> is_list_of(fun is_binary/1, Term);
may_fit(frontiers, Term, _) when is_map(Term) -> may_fit(frontiers, maps:values(Term), []);
may_fit(frontiers, Term, _) -> is_list_of(fun is_frontier/1, Term);
may_fit(page, Term, _) -> is_map(Term) andalso not is_map_key(limit, Term);
may_fit(Kind, Term, Good) -> lists:member(Term, [[], #{}, Good]) orelse has_free_part(Kind, Term).

%% Values, fields and replicas' ids can be any term.
has_free_part(op, Op) when element(1, Op) =:= set -> tuple_size(Op) =:= 2 orelse element(2, Op) =:= 2;
has_free_part(ops, [{put, _, _}, {rmv, _}]) -> true;
has_free_part(map_edit, #{put := #{}, rmv := [_]}) -> true;
has_free_part(cluster, #{r := 1, replicas := #{a := #{versions := [#{origin := Origin}]}}}) -> Origin =/= a;
has_free_part(plan, #{reclaimed := [#{origin := Origin}]}) -> Origin =/= a;
has_free_part(cells, [{Bucket, Key} | _]) -> is_binary(Bucket) andalso is_binary(Key) andalso Key =/= ?K;
has_free_part(puts, [{_, _, Frame} | _]) -> is_binary(Frame) andalso Frame =/= ?K;
has_free_part(events, [{_, Origin, _} | _]) -> is_binary(Origin) andalso Origin =/= ?K;
has_free_part(projection, {projection, Native, _}) -> is_reference(Native);
has_free_part(_, _) -> false.

is_frontier(Term) ->
    is_map(Term) andalso is_list_of(fun is_integer/1, maps:values(Term)).

is_list_of(Test, Term) when length(Term) >= 0 -> lists:all(Test, Term);
is_list_of(_Test, _Term) -> false.

within(Term, Limit) ->
    is_integer(Term) andalso Term >= 0 andalso Term < Limit.

junk(Count) ->
    [nested(3) || _ <- lists:seq(1, Count)].

nested(Depth) ->
    Parts = fun() -> [nested(Depth - 1) || _ <- lists:seq(1, rand:uniform(4))] end,
    case rand:uniform(if Depth =:= 0 -> 1; true -> 8 end) of
        5 -> Parts();
        6 -> Parts() ++ leaf();
        7 -> list_to_tuple(Parts());
        8 -> maps:from_list([{Key, nested(Depth - 1)} || Key <- Parts()]);
        _ -> leaf()
    end.

leaf() ->
    pick([
        0, 1, -1, 256, 1 bsl 32, 1 bsl 63, 1 bsl 64, -(1 bsl 63) - 1, 1 bsl 999, 1.0, -1.0e300,
        '', '_', '$1', 'é', 'データ', undefined, infinity, true, nil,
        <<>>, <<0>>, <<255, 131>>, <<1:7>>, <<"~p">>, "text", [], {}, #{},
        self(), make_ref(), sexton_nif:hlc_new(0), hd(erlang:ports()), fun self/0, fun(X) -> X end
    ]).
