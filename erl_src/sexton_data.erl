%% @private Reads and writes, on behalf of `sexton'.
-module(sexton_data).

-export([with_table/2, with_options/3, write/6, write_many/2, await/2, read/3, read/4, range/5, fold/7]).

-include("sexton.hrl").

%% Rows in one page of a range or a fold.
-define(PAGE, 1000).

-type result(T) :: T | {error, term()}.

-spec write(sexton:table(), term(), term(), sexton:op(), wait | async, sexton:options()) -> result(ok).
write(#sexton_table{native = Native}, Realm, Key, {batch, []}, Mode, Options) ->
    sexton_error:check_cell(Realm, Key),
    submit(Native, [], Mode, Options);
write(#sexton_table{native = Native, id = Id, crdt = Crdt}, Realm, Key, Op, Mode, Options) ->
    case sexton_op:to_native(Crdt, Op) of
        {error, _} = Error -> Error;
        NativeOp -> submit(Native, [{Id, Realm, Key, NativeOp}], Mode, Options)
    end;
write(Name, Realm, Key, Op, Mode, Options) ->
    with_table(Name, Options, fun(Table) -> write(Table, Realm, Key, Op, Mode, Options) end).

-spec write_many(term(), sexton:options()) -> result(ok).
write_many(Writes, Options) ->
    gather(Writes, none, [], Options).

gather([], none, [], Options) ->
    with_options(Options, #{timeout => ?TIMEOUT, w => 1}, fun(_) -> ok end);
gather([], Native, Gathered, Options) ->
    submit(Native, lists:reverse(Gathered), wait, Options);
gather([{#sexton_table{native = Native, id = Id, crdt = Crdt}, Realm, Key, Op} | Rest], Seen, Gathered, Options) ->
    case sexton_op:to_native(Crdt, Op) of
        {error, _} = Error -> Error;
        _ when Seen =/= none, Seen =/= Native -> {error, several_databases};
        NativeOp -> gather(Rest, Native, [{Id, Realm, Key, NativeOp} | Gathered], Options)
    end;
gather([{Name, Realm, Key, Op} | Rest], Seen, Gathered, Options) ->
    with_table(Name, Options, fun(Table) -> gather([{Table, Realm, Key, Op} | Rest], Seen, Gathered, Options) end);
gather(_, _, _, _) ->
    sexton_error:badarg("the writes must be a list of {Table, Realm, Key, Op}").

submit(Native, Writes, Mode, Options) when Options =:= #{} ->
    sexton_call:write(Native, Writes, Mode, 1, ?TIMEOUT);
submit(Native, Writes, Mode, Options) ->
    with_options(Options, #{timeout => ?TIMEOUT, w => 1}, fun(#{w := W, timeout := Timeout}) ->
        %% Only a caller that waits can be told who is missing.
        sexton_call:write(Native, Writes, if W =:= 1 -> Mode; true -> wait end, W, Timeout)
    end).

-spec await(sexton:table(), sexton:options()) -> result(ok).
await(Name, Options) ->
    with(Name, Options, #{timeout => ?TIMEOUT}, fun(#sexton_table{native = Native}, #{timeout := Timeout}) ->
        case sexton_call:request(Native, barrier, Timeout) of
            ok -> sexton_names:in_reply(sexton_nif:take_error(Native));
            Error -> Error
        end
    end).

-spec read(sexton:table(), term(), term()) -> result({ok, {term(), sexton:hlc()}}).
read(Table, Realm, Key) ->
    read_within(Table, Realm, Key, ?TIMEOUT).

-spec read(sexton:table(), term(), term(), sexton:options()) -> result({ok, {term(), sexton:hlc()}}).
read(Table, Realm, Key, Options) ->
    with_options(Options, #{timeout => ?TIMEOUT}, fun(#{timeout := Timeout}) ->
        read_within(Table, Realm, Key, Timeout)
    end).

read_within(#sexton_table{native = Native, id = Id} = Table, Realm, Key, Timeout) ->
    try sexton_nif:read_cached(Native, Id, Realm, Key) of
        {ok, _} = Found ->
            shaped(Table, Found);
        Missed when Missed =:= miss; Missed =:= {error, bootstrapping} ->
            shaped(Table, sexton_call:serving(Native, Timeout, fun() -> sexton_nif:read(Native, Id, Realm, Key) end));
        Error ->
            Error
    catch
        error:badarg -> sexton_error:bad_cell([{Realm, Key}])
    end;
read_within(Name, Realm, Key, Timeout) ->
    with_table(Name, #{timeout => Timeout}, fun(Table) -> read_within(Table, Realm, Key, Timeout) end).

shaped(#sexton_table{crdt = Crdt}, {ok, {Value, Hlc}}) when Crdt =/= lww_register ->
    {ok, {sexton_op:value(Crdt, Value), Hlc}};
shaped(_Table, Result) ->
    Result.

-spec range(sexton:table(), term(), term(), term(), sexton:options()) -> result({ok, [sexton:row()]}).
range(Name, Realm, Low, High, Options) ->
    check_bounds(Realm, Low, High),
    with(Name, Options, #{limit => infinity, timeout => ?TIMEOUT, shard => 0}, fun(Table, #{limit := Limit} = Given) ->
        Collect = fun(Rows, Pages) -> [Rows | Pages] end,
        case pages({Table, Realm, High, ?PAGE, map_get(timeout, Given)}, Low, Limit, Collect, []) of
            {ok, Pages} -> {ok, lists:append(lists:reverse(Pages))};
            Error -> Error
        end
    end).

%% As in `bondy_db', `limit' is the size of a page.
-spec fold(sexton:table(), {realm, term()} | all, term(), term(), term(), Acc, sexton:options()) -> result({ok, Acc}).
fold(Name, Scope, Low, High, Fun, Acc, Options) when is_function(Fun, 2) ->
    Realm = case Scope of {realm, Named} -> check_bounds(Named, Low, High), Named; all -> all end,
    with(Name, Options, #{limit => ?PAGE, timeout => ?TIMEOUT, shard => 0}, fun(Table, #{limit := Limit} = Given) ->
        Visit = fun(Rows, Folded) -> lists:foldl(Fun, Folded, Rows) end,
        pages({Table, Realm, High, max(1, min(Limit, 100 * ?PAGE)), map_get(timeout, Given)}, Low, infinity, Visit, Acc)
    end);
fold(_, _, _, _, _, _, _) ->
    sexton_error:badarg("the fold's function must take a row and an accumulator").

%% Only a key is carried from page to page, so an abandoned fold holds nothing.
pages(_Scan, undefined, _Left, _Visit, Acc) ->
    {ok, Acc};
pages({Table, Realm, High, Size, Timeout} = Scan, Low, Left, Visit, Acc) ->
    #sexton_table{native = Native, id = Id, crdt = Crdt} = Table,
    Page = fun() -> sexton_nif:page(Native, Id, Realm, Low, High, min(Size, Left)) end,
    case sexton_call:serving(Native, Timeout, Page) of
        {ok, Rows, Next} ->
            Still = if Left =:= infinity -> Left; true -> Left - length(Rows) end,
            From = if Still =:= 0 -> undefined; true -> Next end,
            pages(Scan, From, Still, Visit, Visit(shaped_rows(Crdt, Rows), Acc));
        Error ->
            Error
    end.

shaped_rows(lww_register, Rows) -> Rows;
shaped_rows(Crdt, Rows) -> [{Key, sexton_op:value(Crdt, Value), Hlc} || {Key, Value, Hlc} <- Rows].

check_bounds(Realm, Low, High) when is_binary(High); High =:= infinity -> sexton_error:check_cell(Realm, Low);
check_bounds(_, _, _) -> sexton_error:badarg("the upper bound must be a binary or infinity").

with(Name, Options, Defaults, Fun) ->
    with_options(Options, Defaults, fun(Checked) ->
        with_table(Name, Checked, fun(Table) -> Fun(Table, Checked) end)
    end).

-spec with_table(sexton:table(), fun((sexton_registry:table()) -> T)) -> result(T).
with_table(Name, Fun) ->
    with_table(Name, #{}, Fun).

with_table(Name, Options, Fun) ->
    case sexton_registry:table(Name) of
        #sexton_table{} = Table -> Fun(Table);
        {error, bootstrapping} -> with_table_to_come(Name, Options, Fun);
        Error -> Error
    end.

with_table_to_come({Db, _} = Name, Options, Fun) ->
    Given = [Pair || {timeout, _} = Pair <- sexton_options:pairs(Options)],
    with_options(Given, #{timeout => ?TIMEOUT}, fun(#{timeout := Timeout}) ->
        case sexton_registry:db(Db) of
            #sexton_db{native = Native} ->
                case sexton_call:request(Native, {await_serving, Timeout}, Timeout) of
                    ok -> with_table(Name, Options, Fun);
                    Error -> Error
                end;
            Error ->
                Error
        end
    end).

-spec with_options(sexton:options(), map(), fun((map()) -> T)) -> result(T).
with_options(Options, Defaults, Fun) ->
    case sexton_options:call(Options, Defaults) of
        {ok, Checked} -> Fun(Checked);
        Error -> Error
    end.
