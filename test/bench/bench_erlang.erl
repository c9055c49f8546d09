%% The calls of bench_elixir.ex, with maps for its keyword lists and its struct.
-module(bench_erlang).

-export([name/0, is_present/0, table/0, put/3, put_async/3, await/1, read/2, fold/3]).

-define(REALM, <<"r">>).
-define(OPTIONS, #{timeout => 60000}).

name() -> "Erlang".

is_present() -> true.

table() -> {bench, rows}.

put(Table, Key, Token) -> sexton:put(Table, ?REALM, Key, value(Token), ?OPTIONS).

put_async(Table, Key, Token) -> sexton:apply_async(Table, ?REALM, Key, {set, value(Token)}, ?OPTIONS).

value(Token) -> #{token => Token, roles => [admin]}.

await(Table) -> sexton:await(Table, ?OPTIONS).

read(Table, Key) ->
    {ok, {#{token := Token, roles := [admin]}, _Hlc}} = sexton:read(Table, ?REALM, Key, ?OPTIONS),
    Token.

fold(Table, Fun, Initial) ->
    Visit = fun({Key, #{token := Token}, _Hlc}, Acc) -> Fun(Key, Token, Acc) end,
    {ok, Result} = sexton:fold(Table, ?REALM, <<>>, infinity, Visit, Initial, ?OPTIONS),
    Result.
