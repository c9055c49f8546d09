%% Results as JSON, which OTP has only from 27: maps with atoms for keys, lists, binaries and numbers.
-module(bench_json).

-export([write/2, read/1]).

write(File, Term) ->
    ok = filelib:ensure_dir(File),
    file:write_file(File, [encode(Term), $\n]).

encode([#{} | _] = Maps) -> ["[\n", lists:join(",\n", lists:map(fun encode/1, Maps)), "\n]"];
encode(List) when is_list(List) -> [$[, lists:join(", ", lists:map(fun encode/1, List)), $]];
encode(#{} = Map) -> [${, lists:join(", ", lists:map(fun encode/1, lists:sort(maps:to_list(Map)))), $}];
encode({Key, Value}) -> [encode(Key), ": ", encode(Value)];
encode(Atom) when is_atom(Atom) -> encode(atom_to_binary(Atom));
encode(Text) when is_binary(Text) -> [$", re:replace(Text, "[\"\\\\]", "\\\\&", [global]), $"];
encode(Integer) when is_integer(Integer) -> integer_to_list(Integer);
encode(Float) -> float_to_list(list_to_float(float_to_list(Float, [{scientific, 4}])), [short]).

%% What `write/2' writes is Erlang, but for three tokens.
read(File) ->
    {ok, Text} = file:read_file(File),
    {ok, Tokens, End} = erl_scan:string(unicode:characters_to_list(Text)),
    {ok, Term} = erl_parse:parse_term(erlang_tokens(Tokens) ++ [{dot, End}]),
    Term.

erlang_tokens([{'{', At} | Rest]) ->
    [{'#', At}, {'{', At} | erlang_tokens(Rest)];
erlang_tokens([{string, At, Key}, {':', _} | Rest]) ->
    [{atom, At, list_to_atom(Key)}, {'=>', At} | erlang_tokens(Rest)];
erlang_tokens([{string, At, _} = Text | Rest]) ->
    [{'<<', At}, Text, {'/', At}, {atom, At, utf8}, {'>>', At} | erlang_tokens(Rest)];
erlang_tokens([Token | Rest]) ->
    [Token | erlang_tokens(Rest)];
erlang_tokens([]) ->
    [].
