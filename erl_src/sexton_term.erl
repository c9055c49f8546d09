%% @private One encoding for each term, so that set members and map fields are equal when their bytes are.
%%
%% `term_to_binary/1' is no identity: it varies with the OTP release and with a map's history. This
%% writes a fixed subset of the external format, which `binary_to_term/1' reads on every release.
-module(sexton_term).

-export([canonical/1]).

-spec canonical(term()) -> binary().
canonical(Term) ->
    iolist_to_binary([131 | encode(Term)]).

encode(Atom) when is_atom(Atom) ->
    Text = atom_to_binary(Atom),
    [<<118, (byte_size(Text)):16>>, Text];
encode(Integer) when is_integer(Integer), Integer >= -(1 bsl 31), Integer < 1 bsl 31 ->
    [<<98, Integer:32/signed>>];
encode(Integer) when is_integer(Integer) ->
    Digits = binary:encode_unsigned(abs(Integer), little),
    [<<111, (byte_size(Digits)):32, (if Integer < 0 -> 1; true -> 0 end)>>, Digits];
encode(Float) when is_float(Float) ->
    %% Before OTP 27 the two zeros match each other, and so are one member.
    Bits = <<Float/float>>,
    [70, case Bits =:= <<128, 0:56>> andalso zeros_match() of true -> <<0:64>>; false -> Bits end];
encode(Binary) when is_binary(Binary) ->
    [<<109, (byte_size(Binary)):32>>, Binary];
encode(Bits) when is_bitstring(Bits) ->
    Used = bit_size(Bits) rem 8,
    [<<77, (byte_size(Bits)):32, Used, Bits/bits, 0:(8 - Used)>>];
encode([]) ->
    [106];
encode(List) when is_list(List) ->
    list(List, 0, []);
encode(Tuple) when is_tuple(Tuple) ->
    [<<105, (tuple_size(Tuple)):32>> | [encode(Element) || Element <- tuple_to_list(Tuple)]];
encode(Map) when is_map(Map) ->
    Pairs = [[iolist_to_binary(encode(Key)), encode(Value)] || {Key, Value} <- maps:to_list(Map)],
    [<<116, (map_size(Map)):32>> | lists:sort(Pairs)];
encode(Fun) when is_function(Fun) ->
    sexton_error:badarg("a set member, map field, snapshot name or erasure id cannot hold a fun");
encode(Identifier) ->
    %% A pid, port or reference. Only its node's name and the width of a port's number can vary.
    <<131, Tag, Rest/binary>> = term_to_binary(Identifier, [{minor_version, 2}]),
    identifier(Tag, Rest).

zeros_match() ->
    list_to_integer(erlang:system_info(otp_release)) < 27.

identifier(89, Rest) ->
    Size = byte_size(Rest) - 8,
    <<Node:Size/binary, Number:32, Creation:32>> = Rest,
    [<<120, Node/binary, Number:64, Creation:32>>];
identifier(Tag, Rest) ->
    [Tag, Rest].

list([Head | Tail], Length, Encoded) -> list(Tail, Length + 1, [encode(Head) | Encoded]);
list(Tail, Length, Encoded) -> [<<108, Length:32>>, lists:reverse(Encoded), encode(Tail)].
