%% @private Reads, on behalf of `sexton': this member's, a quorum's, or a snapshot's.
-module(sexton_read).

-export([read/3, read/4, range/5, fold/7]).

-import(sexton_resolve, [with/4, with_table/3, with_options/3]).

-include("sexton.hrl").

%% Rows in the first page of a range or a fold, and in the others. More would need a dirty garbage collection.
-define(FIRST_PAGE, 1000).
-define(LATER_PAGE, 2000).
-define(LONGEST_PAGE, 100000).
-define(READ, #{timeout => ?TIMEOUT, r => default, snapshot => none}).

-record(scan, {
    table :: sexton_registry:table(),
    realm :: binary() | all,
    high :: binary() | infinity,
    size = ?FIRST_PAGE :: pos_integer(),
    later_size = ?LATER_PAGE :: pos_integer(),
    options :: map()
}).

-type result(T) :: T | {error, term()}.

-spec read(sexton:table(), term(), term()) -> result({ok, {term(), sexton:hlc()}}).
read(Table, Realm, Key) ->
    read_checked(Table, Realm, Key, ?READ).

-spec read(sexton:table(), term(), term(), sexton:options()) -> result({ok, {term(), sexton:hlc()}}).
read(Table, Realm, Key, Options) ->
    with_options(Options, ?READ, fun(Checked) -> read_checked(Table, Realm, Key, Checked) end).

read_checked(#sexton_table{native = Native, id = Id} = Table, Realm, Key, #{r := R, snapshot := Snapshot} = Options) ->
    try sexton_nif:read_cached(Native, Id, Realm, Key) of
        {error, Reason} = Error when Reason =/= not_found, Reason =/= bootstrapping ->
            Error;
        _ when Snapshot =/= none ->
            Scan = #scan{table = Table, realm = Realm, high = <<Key/binary, 0>>, options = Options},
            only_row(pages(Scan, Key, 1, fun erlang:'++'/2, []));
        {ok, _} = Found when R =:= default; R =:= 1 ->
            shaped(Table, Found);
        {error, not_found} = Absent when R =:= default; R =:= 1 ->
            Absent;
        _MissedOrUnconfirmed ->
            Read = fun() -> shaped(Table, sexton_nif:read(Native, Id, Realm, Key)) end,
            caught_up(Table, Options, fun() -> sexton_call:serving(Native, map_get(timeout, Options), Read) end)
    catch
        error:badarg -> sexton_args:bad_cell([{Realm, Key}])
    end;
read_checked(Name, Realm, Key, Options) ->
    with_table(Name, Options, fun(Table) -> read_checked(Table, Realm, Key, Options) end).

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
    sexton_args:check_bounds(Realm, Low, High),
    with(Name, Options, maps:merge(?READ, #{limit => infinity, shard => 0}), fun(Table, Given) ->
        Collect = fun(Rows, Pages) -> [Rows | Pages] end,
        Scan = #scan{table = Table, realm = Realm, high = High, options = Given},
        case scan(Scan, Low, map_get(limit, Given), Collect, []) of
            {ok, Pages} -> {ok, lists:append(lists:reverse(Pages))};
            Error -> Error
        end
    end).

%% As in `bondy_db', `limit' is the size of a page.
-spec fold(sexton:table(), {realm, term()} | all, term(), term(), term(), Acc, sexton:options()) -> result({ok, Acc}).
fold(Name, Scope, Low, High, Fun, Acc, Options) when is_function(Fun, 2) ->
    Realm = case Scope of {realm, Named} -> sexton_args:check_bounds(Named, Low, High), Named; all -> all end,
    with(Name, Options, maps:merge(?READ, #{limit => default, shard => 0}), fun(Table, Given) ->
        Visit = fun(Rows, Folded) -> lists:foldl(Fun, Folded, Rows) end,
        Scan = #scan{table = Table, realm = Realm, high = High, options = Given},
        scan(paged(map_get(limit, Given), Scan), Low, infinity, Visit, Acc)
    end);
fold(_, _, _, _, _, _, _) ->
    sexton_args:badarg("the fold's function must take a row and an accumulator").

paged(default, Scan) ->
    Scan;
paged(Limit, Scan) ->
    Size = max(1, min(Limit, ?LONGEST_PAGE)),
    Scan#scan{size = Size, later_size = Size}.

scan(#scan{table = Table, options = Options} = Scan, Low, Left, Visit, Acc) ->
    caught_up(Table, Options, fun() -> pages(Scan, Low, Left, Visit, Acc) end).

%% Only a key is carried from page to page, so an abandoned fold holds nothing.
pages(_Scan, undefined, _Left, _Visit, Acc) ->
    {ok, Acc};
pages(#scan{table = Table, size = Size, options = #{timeout := Timeout}} = Scan, Low, Left, Visit, Acc) ->
    case sexton_call:serving(Table#sexton_table.native, Timeout, fun() -> page(Scan, Low, min(Size, Left)) end) of
        {ok, Rows, Next} ->
            Still = if Left =:= infinity -> Left; true -> Left - length(Rows) end,
            From = if Still =:= 0 -> undefined; true -> Next end,
            Visited = Visit(shaped_rows(Table#sexton_table.crdt, Rows), Acc),
            pages(Scan#scan{size = Scan#scan.later_size}, From, Still, Visit, Visited);
        Error ->
            Error
    end.

page(#scan{table = Table, realm = Realm, high = High, options = #{snapshot := none}}, Low, Count) ->
    sexton_nif:page(Table#sexton_table.native, Table#sexton_table.id, Realm, Low, High, Count);
page(#scan{table = #sexton_table{native = Native, id = Id}, realm = Realm, high = High} = Scan, From, Count) ->
    #{snapshot := Name, timeout := Timeout} = Scan#scan.options,
    %% Later pages name the pin that answered the first.
    {Pin, Low} = if is_binary(From) -> {first, From}; true -> From end,
    Skipped = if Realm =:= all -> 0; true -> byte_size(Realm) + 1 end,
    Key = fun(<<_:Skipped/binary, Rest/binary>>) -> Rest end,
    case sexton_call:wait(Native, {read_at, Name, Pin, Id, Realm, Low, High, Count}, Timeout) of
        {ok, {Answered, {Rows, Next}}} ->
            Unfolded = [{Key(Cell), Value, Hlc} || {Cell, Value, Hlc} <- Rows],
            {ok, Unfolded, if Next =:= undefined -> Next; true -> {Answered, Key(Next)} end};
        Error ->
            Error
    end.

shaped_rows(lww_register, Rows) -> Rows;
shaped_rows(Crdt, Rows) -> [{Key, sexton_op:value(Crdt, Value), Hlc} || {Key, Value, Hlc} <- Rows].
