%% @private Reads, on behalf of `sexton': this member's, a quorum's, or a snapshot's.
-module(sexton_read).

-export([read/3, read/4, range/5, fold/7]).

-include("sexton.hrl").

%% Rows in one page of a range or a fold.
-define(PAGE, 1000).
-define(READ, #{timeout => ?TIMEOUT, r => default, snapshot => none}).

-type result(T) :: T | {error, term()}.

-spec read(sexton:table(), term(), term()) -> result({ok, {term(), sexton:hlc()}}).
read(Table, Realm, Key) ->
    read_checked(Table, Realm, Key, ?READ).

-spec read(sexton:table(), term(), term(), sexton:options()) -> result({ok, {term(), sexton:hlc()}}).
read(Table, Realm, Key, Options) ->
    sexton_data:with_options(Options, ?READ, fun(Checked) -> read_checked(Table, Realm, Key, Checked) end).

read_checked(#sexton_table{native = Native, id = Id} = Table, Realm, Key, #{r := R, snapshot := Snapshot} = Options) ->
    try sexton_nif:read_cached(Native, Id, Realm, Key) of
        {error, Reason} = Error when Reason =/= not_found, Reason =/= bootstrapping ->
            Error;
        _ when Snapshot =/= none ->
            only_row(pages({Table, Realm, <<Key/binary, 0>>, 1, Options}, Key, 1, fun erlang:'++'/2, []));
        {ok, _} = Found when R =:= default; R =:= 1 ->
            shaped(Table, Found);
        {error, not_found} = Absent when R =:= default; R =:= 1 ->
            Absent;
        _MissedOrUnconfirmed ->
            Read = fun() -> shaped(Table, sexton_nif:read(Native, Id, Realm, Key)) end,
            caught_up(Table, Options, fun() -> sexton_call:serving(Native, map_get(timeout, Options), Read) end)
    catch
        error:badarg -> sexton_error:bad_cell([{Realm, Key}])
    end;
read_checked(Name, Realm, Key, Options) ->
    sexton_data:with_table(Name, Options, fun(Table) -> read_checked(Table, Realm, Key, Options) end).

only_row({ok, [{_, Value, Hlc}]}) -> {ok, {Value, Hlc}};
only_row({ok, []}) -> {error, not_found};
only_row(Error) -> Error.

%% A snapshot reads the same everywhere, so it needs no quorum.
caught_up(#sexton_table{native = Native, id = Id}, #{r := R, snapshot := Snapshot, timeout := Timeout}, Read) ->
    Ask = fun() -> sexton_call:wait(Native, {catch_up, Id, R}, Timeout) end,
    Needed = Snapshot =:= none andalso R =/= 1 andalso (R =/= default orelse sexton_nif:needs_quorum(Native, Id, r)),
    case Needed andalso sexton_call:serving(Native, Timeout, Ask) of
        {error, _} = Error -> Error;
        _ -> Read()
    end.

shaped(#sexton_table{crdt = Crdt}, {ok, {Value, Hlc}}) when Crdt =/= lww_register ->
    {ok, {sexton_op:value(Crdt, Value), Hlc}};
shaped(_Table, Result) ->
    Result.

-spec range(sexton:table(), term(), term(), term(), sexton:options()) -> result({ok, [sexton:row()]}).
range(Name, Realm, Low, High, Options) ->
    sexton_error:check_bounds(Realm, Low, High),
    sexton_data:with(Name, Options, maps:merge(?READ, #{limit => infinity, shard => 0}), fun(Table, Given) ->
        Collect = fun(Rows, Pages) -> [Rows | Pages] end,
        case scan({Table, Realm, High, ?PAGE, Given}, Low, map_get(limit, Given), Collect, []) of
            {ok, Pages} -> {ok, lists:append(lists:reverse(Pages))};
            Error -> Error
        end
    end).

%% As in `bondy_db', `limit' is the size of a page.
-spec fold(sexton:table(), {realm, term()} | all, term(), term(), term(), Acc, sexton:options()) -> result({ok, Acc}).
fold(Name, Scope, Low, High, Fun, Acc, Options) when is_function(Fun, 2) ->
    Realm = case Scope of {realm, Named} -> sexton_error:check_bounds(Named, Low, High), Named; all -> all end,
    sexton_data:with(Name, Options, maps:merge(?READ, #{limit => ?PAGE, shard => 0}), fun(Table, Given) ->
        Visit = fun(Rows, Folded) -> lists:foldl(Fun, Folded, Rows) end,
        scan({Table, Realm, High, max(1, min(map_get(limit, Given), 100 * ?PAGE)), Given}, Low, infinity, Visit, Acc)
    end);
fold(_, _, _, _, _, _, _) ->
    sexton_error:badarg("the fold's function must take a row and an accumulator").

scan({Table, _, _, _, Options} = Scan, Low, Left, Visit, Acc) ->
    caught_up(Table, Options, fun() -> pages(Scan, Low, Left, Visit, Acc) end).

%% Only a key is carried from page to page, so an abandoned fold holds nothing.
pages(_Scan, undefined, _Left, _Visit, Acc) ->
    {ok, Acc};
pages({#sexton_table{native = Native, crdt = Crdt}, _, _, Size, #{timeout := Timeout}} = Scan, Low, Left, Visit, Acc) ->
    case sexton_call:serving(Native, Timeout, fun() -> page(Scan, Low, min(Size, Left)) end) of
        {ok, Rows, Next} ->
            Still = if Left =:= infinity -> Left; true -> Left - length(Rows) end,
            From = if Still =:= 0 -> undefined; true -> Next end,
            pages(Scan, From, Still, Visit, Visit(shaped_rows(Crdt, Rows), Acc));
        Error ->
            Error
    end.

page({#sexton_table{native = Native, id = Id}, Realm, High, _, #{snapshot := none}}, Low, Count) ->
    sexton_nif:page(Native, Id, Realm, Low, High, Count);
page({#sexton_table{native = Native, id = Id}, Realm, High, _, #{snapshot := Name, timeout := Timeout}}, From, Count) ->
    %% Later pages name the pin that answered the first.
    {Pin, Low} = if is_binary(From) -> {first, From}; true -> From end,
    Prefix = if Realm =:= all -> <<>>; true -> <<Realm/binary, 0>> end,
    To = if is_binary(High) -> <<Prefix/binary, High/binary>>; Realm =:= all -> High; true -> <<Realm/binary, 1>> end,
    Skipped = byte_size(Prefix),
    Key = fun(<<_:Skipped/binary, Rest/binary>>) -> Rest end,
    case sexton_call:wait(Native, {read_at, Name, Pin, Id, <<Prefix/binary, Low/binary>>, To, Count}, Timeout) of
        {ok, {Answered, {Rows, Next}}} ->
            Unfolded = [{Key(Cell), Value, Hlc} || {Cell, Value, Hlc} <- Rows],
            {ok, Unfolded, if Next =:= undefined -> Next; true -> {Answered, Key(Next)} end};
        Error ->
            Error
    end.

shaped_rows(lww_register, Rows) -> Rows;
shaped_rows(Crdt, Rows) -> [{Key, sexton_op:value(Crdt, Value), Hlc} || {Key, Value, Hlc} <- Rows].
