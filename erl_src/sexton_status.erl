%% @private The replica's status, erasures and strays, with names as atoms.
-module(sexton_status).

-export([status/1, erasures/1, strays/1, settle_strays/3]).

-include("sexton.hrl").

%% Ids in one request.
-define(IDS, 500).

-spec status(sexton_registry:db()) -> sexton:status() | {error, term()}.
status(#sexton_db{native = Native}) ->
    case sexton_call:request(Native, status, infinity) of
        {ok, Status} ->
            shape(Status, Native);
        {failed, Why, {ok, Status}} ->
            (shape(Status, Native))#{state := failed, stability := {error, unservable}, failure => Why};
        Error ->
            Error
    end.

shape(#{name := Name, stability := Stability, held_by := HeldBy, members := Members} = Status, Native) ->
    Status#{
        name := sexton_names:atom(Name),
        stability := sexton_names:in_reply(Stability),
        held_by := sexton_names:atoms(HeldBy),
        members := maps:from_list([{sexton_names:atom(Member), with_atom(address, Info)} || {Member, Info} <- Members]),
        bootstrap := with_atom(sponsor, map_get(bootstrap, Status)),
        snapshots := maps:from_list([{Pin, with_atom(taken_by, Info)} || {Pin, Info} <- map_get(snapshots, Status)]),
        erasures := maps:from_list([unfinished(sexton_names:in_receipt(One)) || One <- map_get(erasures, Status)]),
        over_budget := maps:from_list([
            {sexton_names:atom(Table), sexton_names:in_plan(Plan)} || {Table, Plan} <- map_get(over_budget, Status)
        ]),
        disk_bytes => sexton_nif:disk_bytes(Native)
    }.

unfinished(#{id := Id} = Erasure) -> {Id, maps:with([since, waiting_for], Erasure)}.

with_atom(Key, Map) when is_binary(map_get(Key, Map)) -> maps:update_with(Key, fun sexton_names:atom/1, Map);
with_atom(_Key, Other) -> Other.

-spec erasures(sexton_registry:db()) -> [sexton:receipt()] | {error, term()}.
erasures(Db) ->
    oldest_first(Db, erasures, fun({_, #{hlc := Hlc} = Receipt}) -> {Hlc, sexton_names:in_receipt(Receipt)} end).

-spec strays(sexton_registry:db()) -> [sexton:stray()] | {error, term()}.
strays(Db) ->
    oldest_first(Db, strays, fun({_, _, Hlc, _} = Stray) -> {Hlc, stray(Stray)} end).

oldest_first(Db, What, Timed) ->
    case collect(Db, What, undefined, Timed, []) of
        {error, _} = Error -> Error;
        All -> [One || {_, One} <- lists:keysort(1, All)]
    end.

stray({Id, Table, Hlc, {{_, Crdt}, Realm, Key, Op}}) ->
    Stray = #{id => Id, table => sexton_names:atom(Table), realm => Realm, key => Key, hlc => Hlc},
    Stray#{op => sexton_op:from_native(Crdt, Op)}.

collect(#sexton_db{native = Native} = Db, What, After, Shape, Pages) ->
    case sexton_call:request(Native, {What, After}, infinity) of
        {ok, []} -> lists:append(lists:reverse(Pages));
        {ok, Page} -> collect(Db, What, element(1, lists:last(Page)), Shape, [lists:map(Shape, Page) | Pages]);
        Error -> Error
    end.

-spec settle_strays(sexton_registry:db(), adopt_strays | discard_strays, [binary()] | all) -> ok | {error, term()}.
settle_strays(Db, How, all) ->
    settle_chosen(Db, How, fun(_) -> true end);
settle_strays(#sexton_db{native = Native} = Db, How, Ids) when length(Ids) >= 0 ->
    lists:all(fun(Id) -> is_binary(Id) andalso byte_size(Id) < 64 end, Ids) orelse bad_ids(),
    Chosen = maps:from_keys(Ids, true),
    if
        length(Ids) =< ?IDS -> settle(Native, How, Ids, length(Ids));
        true -> settle_chosen(Db, How, fun(Id) -> is_map_key(Id, Chosen) end)
    end;
settle_strays(_, _, _) ->
    bad_ids().

%% The replica puts each request in order, so the requests must be in order too.
settle_chosen(#sexton_db{native = Native} = Db, How, IsChosen) ->
    case oldest_first(Db, strays, fun({Id, _, Hlc, _}) -> {Hlc, Id} end) of
        {error, _} = Error -> Error;
        All -> Ids = lists:filter(IsChosen, All), settle(Native, How, Ids, length(Ids))
    end.

settle(Native, How, Ids, Count) ->
    {Now, Later} = lists:split(min(Count, ?IDS), Ids),
    case sexton_call:request(Native, {How, Now}, infinity) of
        ok when Later =/= [] -> settle(Native, How, Later, Count - ?IDS);
        Result -> Result
    end.

-spec bad_ids() -> no_return().
bad_ids() ->
    sexton_args:badarg("the strays must be all, or a list of ids from sexton:strays/1").
