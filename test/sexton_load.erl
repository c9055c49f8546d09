%% Writers for `sexton_cluster''s database. They run outside its nodes, and so remember what a killed node
%% acknowledged. Each key is put once and deleted once, often on another node, so any return is a fault.
-module(sexton_load).

-export([options/0, new/0, start/3, stop/1, check/2, totals/1]).

-include("sexton_test.hrl").

-import(sexton_cluster, [on/2]).

%% About this many keys are live.
-define(KEYS, 1000).
-define(PUTS, 1).
-define(DELETES, 2).
-define(UNANSWERED_PUTS, 3).

%% Each write changes a register, a set and a versioned table together.
options() ->
    Tables = #{
        t => #{},
        set => #{crdt => aw_set},
        versioned => #{versions => #{}},
        puts => #{crdt => g_counter},
        expiring => #{ttl => 200}
    },
    #{tables => Tables, memory_budget => 16 bsl 20}.

%% The keys that are live, and those whose last call has had no answer. Any other must be absent.
new() ->
    {ets:new(live, [public, ordered_set]), ets:new(unsure, [public]), counters:new(3, [])}.

start(Model, Nodes, PauseMillis) ->
    [sexton_case:in_background(fun() -> write(Model, Node, PauseMillis) end) || Node <- Nodes].

stop(Writers) ->
    [Pid ! stop || {Pid, _} <- Writers],
    lists:foreach(fun sexton_case:result/1, Writers).

totals({_, _, Counts}) ->
    #{puts => counters:get(Counts, ?PUTS), deletes => counters:get(Counts, ?DELETES)}.

write({Keys, _, _} = Model, Node, Pause) ->
    sexton_nodes:until(fun() -> whereis(Node) =/= undefined end, 120000),
    Random = rand:bytes(12),
    Answer =
        case rand:uniform(2 * ?KEYS) > ets:info(Keys, size) of
            true -> put(Model, Node, Random);
            false -> delete(Model, Node, ets:next(Keys, Random))
        end,
    receive stop -> ok after if Answer =:= ok -> Pause; true -> 20 end -> write(Model, Node, Pause) end.

put({Keys, Unsure, Counts}, Node, Key) ->
    ets:insert(Unsure, {Key}),
    Answer = attempt(Node, fun(Db) ->
        Extras = [{{Db, puts}, ?R, ?K, {inc, 1}}, {{Db, expiring}, ?R, Key, {set, Key}}],
        sexton:apply_many(Extras ++ writes(Db, Key, {set, value(Key)}, add))
    end),
    Answer =:= ok andalso move(Key, Unsure, Keys),
    counters:add(Counts, if Answer =:= ok -> ?PUTS; true -> ?UNANSWERED_PUTS end, 1),
    Answer.

%% A node deletes only what it has seen, so the delete must win.
delete({Keys, Unsure, Counts}, Node, Key) ->
    Delete = fun(Db) ->
        case sexton:read({Db, t}, ?R, Key) of
            {ok, _} -> sexton:apply_many(writes(Db, Key, clear, rmv));
            _ -> unseen
        end
    end,
    case move(Key, Keys, Unsure) andalso attempt(Node, Delete) of
        false -> ok;
        ok -> ets:delete(Unsure, Key), counters:add(Counts, ?DELETES, 1);
        unseen -> move(Key, Unsure, Keys), ok;
        Failure -> Failure
    end.

move(Key, From, To) ->
    ets:take(From, Key) =/= [] andalso ets:insert(To, {Key}).

writes(Db, Key, Op, Edit) ->
    [{{Db, t}, ?R, Key, Op}, {{Db, versioned}, ?R, Key, Op}, {{Db, set}, ?R, ?K, {Edit, Key}}].

value(Key) ->
    binary:copy(Key, 20).

attempt(Node, Call) ->
    try on(Node, Call) catch exit:_NodeIsDown -> unanswered end.

%% Waits until the nodes are equal, and checks them against every answer. The writers must have stopped.
check({Keys, Unsure, Counts}, Nodes) ->
    [sexton_nodes:until(fun() -> sexton_cluster:db(Node, sync) =:= ok end, 120000) || Node <- Nodes],
    [{Rows, Versioned, Set, Puts} | Others] = [on(Node, fun contents/1) || Node <- Nodes],
    ?assert(lists:all(fun(Other) -> Other =:= {Rows, Versioned, Set, Puts} end, Others), members_differ),
    Held = [Key || {Key, _, _} <- Rows],
    ?assertEqual({lost, []}, {lost, lists:append(ets:match(Keys, {'$1'})) -- Held}),
    Returned = [Key || Key <- Held, not ets:member(Keys, Key), not ets:member(Unsure, Key)],
    ?assertEqual({returned, []}, {returned, Returned}),
    ?assertEqual({wrong, []}, {wrong, [Key || {Key, Value, _} <- Rows, Value =/= value(Key)]}),
    ?assert(Set =:= Held andalso Versioned =:= Held, a_batch_was_split),
    Surplus = Puts - counters:get(Counts, ?PUTS),
    ?assertMatch({N, Most} when N >= 0 andalso N =< Most, {Surplus, counters:get(Counts, ?UNANSWERED_PUTS)}),
    %% What was unsure is now known, and must stay as it is.
    counters:put(Counts, ?PUTS, Puts),
    counters:put(Counts, ?UNANSWERED_PUTS, 0),
    ets:delete_all_objects(Unsure),
    ets:insert(Keys, [{Key} || Key <- Held]),
    ok.

contents(Db) ->
    Read = fun(Table, Empty) ->
        case sexton:read({Db, Table}, ?R, ?K) of {ok, {Value, _}} -> Value; {error, not_found} -> Empty end
    end,
    [{ok, Rows}, {ok, Versioned}] = [sexton:list({Db, Table}, ?R) || Table <- [t, versioned]],
    {Rows, [Key || {Key, _, _} <- Versioned], Read(set, []), Read(puts, 0)}.
