%% @private Writes, on behalf of `sexton'.
-module(sexton_data).

-export([write/6, write_many/2, delete_range/5, erase/3, await/2, reconcile/5]).

-import(sexton_resolve, [with/4, with_table/3, with_options/3]).

-include("sexton.hrl").

-define(WRITE, #{timeout => ?TIMEOUT, w => default, ttl => default}).
-define(ERASE_TIMEOUT, 30000).

-type result(T) :: T | {error, term()}.

-spec write(sexton:table(), term(), term(), sexton:op(), wait | async, sexton:options()) -> result(ok).
write(#sexton_table{native = Native}, Realm, Key, {batch, []}, Mode, Options) ->
    sexton_args:check_cell(Realm, Key),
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
    gather(Writes, none, [], 0, Options).

gather(_Writes, _Native, _Gathered, Bytes, _Options) when Bytes > ?BATCH_LIMIT ->
    {error, {too_large, batch, ?BATCH_LIMIT}};
gather([], none, [], _Bytes, Options) ->
    with_options(Options, ?WRITE, fun(_) -> ok end);
gather([], Native, Gathered, _Bytes, Options) ->
    submit(Native, lists:reverse(Gathered), wait, Options);
gather([{#sexton_table{} = Table, Realm, Key, Op} | Rest], Seen, Gathered, Bytes, Options) ->
    #sexton_table{native = Native, id = Id, crdt = Crdt} = Table,
    case sexton_op:to_native(Crdt, Op) of
        {error, _} = Error -> Error;
        _ when Seen =/= none, Seen =/= Native -> {error, several_databases};
        Packed -> gather(Rest, Native, [{Id, Realm, Key, Packed} | Gathered], Bytes + sexton_op:bytes(Packed), Options)
    end;
gather([{Name, Realm, Key, Op} | Rest], Seen, Gathered, Bytes, Options) ->
    Resume = fun(Table) -> gather([{Table, Realm, Key, Op} | Rest], Seen, Gathered, Bytes, Options) end,
    with_table(Name, Options, Resume);
gather(_, _, _, _, _) ->
    sexton_args:badarg("the writes must be a list of {Table, Realm, Key, Op}").

submit(Native, Writes, Mode, Options) when Options =:= #{} ->
    sexton_call:write(Native, Writes, Mode, {default, default, ?TIMEOUT});
submit(Native, Writes, Mode, Options) ->
    with_options(Options, ?WRITE, fun(#{w := W, ttl := Ttl, timeout := Timeout}) ->
        %% Only a caller that waits can be told who is missing.
        sexton_call:write(Native, Writes, if W =:= 1; W =:= default -> Mode; true -> wait end, {W, Ttl, Timeout})
    end).

-spec reconcile(sexton:table(), term(), term(), term(), sexton:options()) -> result(ok).
reconcile(Name, Realm, Key, Value, Options) ->
    with(Name, Options, ?WRITE, fun(Table, #{w := W, timeout := Timeout}) ->
        case sexton_read:read(Table, Realm, Key, #{timeout => Timeout}) of
            {ok, {Value, _}} -> confirm(Table, W, Timeout);
            {error, Reason} when Reason =/= not_found -> {error, Reason};
            _ -> write(Table, Realm, Key, {set, Value}, wait, Options)
        end
    end).

%% A value that is left alone must be held as widely as a write of it would be.
confirm(#sexton_table{native = Native, id = Id} = Table, default, Timeout) ->
    case sexton_nif:needs_quorum(Native, Id, w) andalso sexton_call:request(Native, {settings, Id}, Timeout) of
        {ok, {_, {_, W, _}}} -> confirm(Table, W, Timeout);
        false -> confirm(Table, 1, Timeout);
        Error -> Error
    end;
confirm(#sexton_table{native = Native}, W, Timeout) ->
    sexton_call:write(Native, [], wait, {W, default, Timeout}).

-spec delete_range(sexton:table(), term(), term(), term(), sexton:options()) -> result(ok).
delete_range(Name, Realm, Low, High, Options) ->
    sexton_args:check_bounds(Realm, Low, High),
    with_table(Name, Options, fun(#sexton_table{native = Native, id = Id}) ->
        submit(Native, [{Id, Realm, Low, {clear_range, High}}], wait, Options)
    end).

-spec erase(sexton_registry:db(), term(), sexton:options()) -> result({ok, sexton:receipt()}).
erase(#sexton_db{native = Native}, Targets, Options) ->
    {Random, _} = rand:bytes_s(16, rand:seed_s(exsss)),
    with_options(Options, #{id => Random, timeout => ?ERASE_TIMEOUT}, fun(#{id := Id, timeout := Timeout}) ->
        Erase = fun(Ranges) -> sexton_call:wait(Native, {erase, Id, Ranges}, Timeout) end,
        case sexton_call:serving(Native, Timeout, fun() -> ranges(Targets, Native, [], Erase) end) of
            {ok, Receipt} -> {ok, sexton_names:in_receipt(Receipt)};
            Error -> Error
        end
    end).

ranges([], _Native, Ranges, Fun) ->
    Fun(lists:reverse(Ranges));
ranges([{Table, Realm} | Rest], Native, Ranges, Fun) ->
    ranges([{Table, Realm, <<>>, infinity} | Rest], Native, Ranges, Fun);
ranges([Target | Rest], Native, Ranges, Fun) when tuple_size(Target) =:= 3; tuple_size(Target) =:= 4 ->
    High = if tuple_size(Target) =:= 4 -> element(4, Target); true -> infinity end,
    sexton_args:check_bounds(element(2, Target), element(3, Target), High),
    case sexton_registry:table(element(1, Target)) of
        #sexton_table{native = Native, id = Id} -> ranges(Rest, Native, [setelement(1, Target, Id) | Ranges], Fun);
        #sexton_table{} -> {error, several_databases};
        Error -> Error
    end;
ranges(_, _, _, _) ->
    sexton_args:badarg("the targets must be a list of {T, Realm}, {T, Realm, Key} or {T, Realm, Low, High}").

-spec await(sexton:table(), sexton:options()) -> result(ok).
await(Name, Options) ->
    with(Name, Options, #{timeout => ?TIMEOUT}, fun(#sexton_table{native = Native, id = Id}, #{timeout := Timeout}) ->
        Committed =
            case sexton_nif:needs_quorum(Native, Id, w) of
                true -> sexton_call:wait(Native, {await_writes, Id}, Timeout);
                false -> sexton_call:request(Native, barrier, Timeout)
            end,
        case Committed of
            ok ->
                sexton_names:in_reply(sexton_nif:take_error(Native));
            %% The queued writes met this same fault, which must not be reported again.
            {error, {Fault, _}} = Failed when Fault =:= storage; Fault =:= corrupt ->
                _ = sexton_nif:take_error(Native),
                Failed;
            Error ->
                Error
        end
    end).
