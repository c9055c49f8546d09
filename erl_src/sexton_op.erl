%% @private Operations and values, between the shapes that users write and those the native side takes.
-module(sexton_op).

-export([to_native/2, bytes/1, map_edit/1, from_native/2, value/2, label/1]).
-export_type([native/0]).

-include("sexton.hrl").

%% A binary, or any other term in the external format. `undefined' is a flag's or a register's one entry.
-type packed() :: binary() | {binary()}.
-type edit() :: {put, packed() | undefined, packed()} | {add | remove, packed() | undefined}.
-type native() ::
    {set, packed()} | {set, sexton:hlc(), packed()} | clear | {clear, sexton:hlc()}
    | {clear_range, binary() | infinity} | {add | offer, integer()} | {edit, [edit()]}.

-define(IS_HLC(H), (is_integer(H) andalso H >= 0 andalso H < 1 bsl 64)).
-define(IS_SET(C), (C =:= g_set orelse C =:= two_p_set orelse C =:= aw_set orelse C =:= rw_set)).
-define(IS_MAP(C), (C =:= aw_map orelse C =:= rw_map)).
-define(IS_FLAG(C), (C =:= ew_flag orelse C =:= dw_flag)).

-spec to_native(sexton:crdt(), sexton:op()) -> native() | {error, term()}.
to_native(Crdt, Op) ->
    try convert(Crdt, Op) catch throw:{too_large, _, _} = Reason -> {error, Reason} end.

convert(lww_register, {set, Value}) -> {set, pack(Value)};
convert(_Crdt, clear) -> clear;
convert(lww_register, {set, Hlc, Value}) when ?IS_HLC(Hlc) -> {set, Hlc, pack(Value)};
convert(lww_register, {clear, Hlc}) when ?IS_HLC(Hlc) -> {clear, Hlc};
convert(Crdt, {inc, N}) when is_integer(N), Crdt =:= g_counter orelse Crdt =:= pn_counter -> {add, N};
convert(Crdt, {set, N}) when is_integer(N), Crdt =:= max_register orelse Crdt =:= min_register -> {offer, N};
convert(mv_register, {set, Value}) -> {edit, [{put, undefined, pack(Value)}]};
convert(Crdt, {batch, Ops}) when length(Ops) >= 0 -> batch(Crdt, Ops);
convert(Crdt, Op) -> edits(Crdt, [Op], [], 0).

%% The size of what an operation carries.
-spec bytes(native() | edit() | packed() | undefined) -> non_neg_integer().
bytes(Binary) when is_binary(Binary) -> byte_size(Binary);
bytes({edit, Edits}) -> lists:foldl(fun(Edit, Bytes) -> Bytes + bytes(Edit) end, 0, Edits);
bytes({put, Entry, Value}) -> bytes(Entry) + bytes(Value);
bytes(Tuple) when is_tuple(Tuple) -> bytes(element(tuple_size(Tuple), Tuple));
bytes(_Other) -> 0.

batch(Crdt, Ops) when ?IS_SET(Crdt); ?IS_MAP(Crdt); ?IS_FLAG(Crdt) -> edits(Crdt, Ops, [], 0);
batch(Crdt, _Ops) -> {error, {not_batchable, Crdt}}.

-spec map_edit(term()) -> [sexton:op()] | {error, term()}.
map_edit(Edit) when is_map(Edit) ->
    case {maps:keys(maps:without([put, rmv], Edit)), maps:get(put, Edit, #{}), maps:get(rmv, Edit, [])} of
        {[_ | _] = Keys, _, _} ->
            {error, {unknown_map_edit_keys, Keys}};
        {[], Puts, Removals} when is_map(Puts), length(Removals) >= 0 ->
            [{put, Field, Value} || {Field, Value} <- maps:to_list(Puts)] ++ [{rmv, Field} || Field <- Removals];
        _ ->
            {error, {invalid_map_edit, Edit}}
    end;
map_edit(Edit) ->
    {error, {invalid_map_edit, Edit}}.

edits(_Crdt, _Ops, _Edits, Bytes) when Bytes > ?BATCH_LIMIT ->
    {error, {too_large, batch, ?BATCH_LIMIT}};
edits(_Crdt, [], Edits, _Bytes) ->
    {edit, lists:reverse(Edits)};
edits(Crdt, [Op | Ops], Edits, Bytes) ->
    case edit(Crdt, Op) of
        {error, _} = Error -> Error;
        Edit -> edits(Crdt, Ops, [Edit | Edits], Bytes + bytes(Edit))
    end.

edit(Crdt, {add, Member}) when ?IS_SET(Crdt) -> {add, entry(Member)};
edit(Crdt, {put, Field, Value}) when ?IS_MAP(Crdt) -> {put, entry(Field), pack(Value)};
edit(Crdt, {rmv, Entry}) when ?IS_SET(Crdt); ?IS_MAP(Crdt) -> {remove, entry(Entry)};
edit(Crdt, enable) when ?IS_FLAG(Crdt) -> {add, undefined};
edit(Crdt, disable) when ?IS_FLAG(Crdt) -> {remove, undefined};
edit(_Crdt, Op) when element(1, Op) =:= apply -> {error, {unsupported, nested_operations}};
edit(Crdt, Op) ->
    case is_op(Op) of
        true -> {error, {bad_op, Crdt}};
        false -> sexton_args:badarg(io_lib:format("not an operation of a ~s, or of any other table", [Crdt]))
    end.

is_op({Tag, _}) when Tag =:= set; Tag =:= add; Tag =:= rmv -> true;
is_op({inc, N}) -> is_integer(N);
is_op({clear, Hlc}) -> ?IS_HLC(Hlc);
is_op({set, Hlc, _}) -> ?IS_HLC(Hlc);
is_op({put, _, _}) -> true;
is_op(Op) -> Op =:= enable orelse Op =:= disable.

pack(Value) when is_binary(Value) -> within_limit(Value);
pack(Value) -> {within_limit(sexton_term:external(Value, ?VALUE_LIMIT))}.

%% A snapshot's name or an erasure's id. The native side refuses one that is over its own, lower limit.
-spec label(term()) -> packed() | {too_large}.
label(Label) when is_binary(Label) -> Label;
label(Label) -> {sexton_term:canonical(Label, 1 bsl 16)}.

entry(Entry) when is_binary(Entry) -> within_limit(Entry);
entry(Entry) -> {within_limit(sexton_term:canonical(Entry, ?VALUE_LIMIT))}.

within_limit(Bytes) when byte_size(Bytes) =< ?VALUE_LIMIT -> Bytes;
within_limit(_TooLarge) -> throw({too_large, value, ?VALUE_LIMIT}).

%% The operation as a user would have written it.
-spec from_native(sexton:crdt(), term()) -> sexton:change().
from_native(_Crdt, {add, N}) -> {inc, N};
from_native(_Crdt, {clear_range, Low, High}) -> {delete_range, Low, High};
from_native(_Crdt, {offer, N}) -> {set, N};
from_native(Crdt, {edit, [Edit]}) -> from_edit(Crdt, Edit);
from_native(Crdt, {edit, Edits}) -> {batch, [from_edit(Crdt, Edit) || Edit <- Edits]};
from_native(_Crdt, Op) -> Op.

from_edit(mv_register, {put, _, Value}) -> {set, Value};
from_edit(mv_register, {remove, _}) -> clear;
from_edit(Crdt, {add, _}) when ?IS_FLAG(Crdt) -> enable;
from_edit(Crdt, {remove, _}) when ?IS_FLAG(Crdt) -> disable;
from_edit(_Crdt, {remove, Entry}) -> {rmv, Entry};
from_edit(_Crdt, Edit) -> Edit.

%% Stored entries are in byte order; users get them in term order.
-spec value(sexton:crdt(), term()) -> term().
value(Crdt, Items) when ?IS_SET(Crdt); Crdt =:= mv_register -> lists:sort(Items);
value(Crdt, Fields) when ?IS_MAP(Crdt) -> maps:from_list([{Field, distinct(Values)} || {Field, Values} <- Fields]);
value(_Crdt, Value) -> Value.

%% `lists:usort/1' would take 1 and 1.0 for one value.
distinct([_] = One) -> One;
distinct(Values) -> lists:sort(lists:uniq(Values)).
