%% @private Terms as bytes. A term that shares its parts can be tiny in memory and vast written out, so
%% both encodings give up soon after their limit.
%%
%% Set members and map fields are equal when their bytes are, and `term_to_binary/1' is no identity: it
%% varies with the OTP release and with a map's history. The canonical encoding is a fixed subset of the
%% external format, which `binary_to_term/1' reads on every release.
-module(sexton_term).

-export([external/2, canonical/2]).

%% The result may be somewhat over the limit, which the native side enforces to the byte.
-spec external(term(), pos_integer()) -> binary() | too_large.
external(Term, Limit) ->
    try weigh(Term, 2 * Limit) of
        _ -> term_to_binary(Term)
    catch
        throw:too_large -> too_large
    end.

%% Gives what is left of an allowance of bytes.
weigh(_Term, Left) when Left < 0 -> throw(too_large);
weigh(Bits, Left) when is_bitstring(Bits) -> spend(byte_size(Bits) + 4, Left);
weigh(Small, Left) when is_integer(Small), abs(Small) < 1 bsl 31; Small =:= [] -> Left - 1;
weigh([Head | Tail], Left) -> weigh(Tail, weigh(Head, Left));
weigh(Tuple, Left) when is_tuple(Tuple) -> weigh_elements(Tuple, tuple_size(Tuple), Left - 2);
weigh(Map, Left) when is_map(Map) -> weigh(maps:values(Map), weigh(maps:keys(Map), Left - 3));
weigh(Fun, Left) when is_function(Fun) -> weigh(element(2, erlang:fun_info(Fun, env)), Left - 8);
weigh(Leaf, Left) -> spend(erlang:external_size(Leaf) - 1, Left).

weigh_elements(_Tuple, 0, Left) -> Left;
weigh_elements(Tuple, N, Left) -> weigh_elements(Tuple, N - 1, weigh(element(N, Tuple), Left)).

spend(Bytes, Left) when Bytes > Left -> throw(too_large);
spend(Bytes, Left) -> Left - Bytes.

-spec canonical(term(), pos_integer()) -> binary() | too_large.
canonical(Term, Limit) ->
    try
        encode(Term, <<131>>, Limit)
    catch
        throw:too_large -> too_large
    end.

encode([_ | _] = List, Before, Limit) ->
    encode_list(List, append(<<108, (cells(List, 0)):32>>, Before, Limit), Limit);
encode(Tuple, Before, Limit) when is_tuple(Tuple) ->
    Element = fun(Term, Bytes) -> encode(Term, Bytes, Limit) end,
    lists:foldl(Element, append(<<105, (tuple_size(Tuple)):32>>, Before, Limit), tuple_to_list(Tuple));
encode(Map, Before, Limit) when is_map(Map) ->
    Key = fun({Term, Value}, Left) ->
        Bytes = encode(Term, <<>>, Left),
        {{Bytes, Value}, Left - byte_size(Bytes)}
    end,
    {Pairs, _} = lists:mapfoldl(Key, Limit - byte_size(Before), maps:to_list(Map)),
    Pair = fun({KeyBytes, Value}, Bytes) -> encode(Value, append(KeyBytes, Bytes, Limit), Limit) end,
    lists:foldl(Pair, append(<<116, (map_size(Map)):32>>, Before, Limit), lists:keysort(1, Pairs));
encode(Binary, Before, Limit) when is_binary(Binary) ->
    append(Binary, <<Before/binary, 109, (byte_size(Binary)):32>>, Limit);
encode(Bits, Before, Limit) when is_bitstring(Bits) ->
    Used = bit_size(Bits) rem 8,
    <<(append(Bits, <<Before/binary, 77, (byte_size(Bits)):32, Used>>, Limit))/bits, 0:(8 - Used)>>;
encode(Leaf, Before, Limit) ->
    append(leaf(Leaf), Before, Limit).

encode_list([Head | Tail], Before, Limit) -> encode_list(Tail, encode(Head, Before, Limit), Limit);
encode_list(Tail, Before, Limit) -> encode(Tail, Before, Limit).

cells([_ | Tail], Count) -> cells(Tail, Count + 1);
cells(_Tail, Count) -> Count.

append(Bits, Before, Limit) ->
    _ = spend(byte_size(Bits), Limit - byte_size(Before)),
    <<Before/binary, Bits/bits>>.

leaf([]) ->
    <<106>>;
leaf(Atom) when is_atom(Atom) ->
    Text = atom_to_binary(Atom),
    <<118, (byte_size(Text)):16, Text/binary>>;
leaf(Integer) when is_integer(Integer), Integer >= -(1 bsl 31), Integer < 1 bsl 31 ->
    <<98, Integer:32/signed>>;
leaf(Integer) when is_integer(Integer) ->
    Digits = binary:encode_unsigned(abs(Integer), little),
    <<111, (byte_size(Digits)):32, (if Integer < 0 -> 1; true -> 0 end), Digits/binary>>;
leaf(Float) when is_float(Float) ->
    %% Before OTP 27 the two zeros match each other, and so are one member.
    Bits = <<Float/float>>,
    <<70, (case Bits =:= <<128, 0:56>> andalso zeros_match() of true -> <<0:64>>; false -> Bits end)/binary>>;
leaf(Fun) when is_function(Fun) ->
    sexton_args:badarg("a set member, map field, snapshot name or erasure id cannot hold a fun");
leaf(Identifier) ->
    %% A pid, port or reference. Only its node's name and the width of a port's number can vary.
    <<131, Tag, Rest/binary>> = term_to_binary(Identifier, [{minor_version, 2}]),
    identifier(Tag, Rest).

zeros_match() ->
    list_to_integer(erlang:system_info(otp_release)) < 27.

identifier(89, Rest) ->
    Size = byte_size(Rest) - 8,
    <<Node:Size/binary, Number:32, Creation:32>> = Rest,
    <<120, Node/binary, Number:64, Creation:32>>;
identifier(Tag, Rest) ->
    <<Tag, Rest/binary>>.
