%% @doc Login tokens. Each user is a realm, so one call erases all that is theirs.
-module(tokens).

-export([issue/1, issue/2, check/2, revoke/2, forget/1]).

%% config/sys.config opens the database and declares the table.
-define(DB, auth).
-define(TOKENS, {?DB, tokens}).

-type user() :: binary().
-type token() :: binary().

%% @doc A token that lasts for the table's `ttl'.
-spec issue(user()) -> token().
issue(User) ->
    store(User, #{}).

-spec issue(user(), Millis :: pos_integer()) -> token().
issue(User, Millis) ->
    store(User, #{ttl => Millis}).

-spec check(user(), token()) -> boolean().
check(User, Token) ->
    case sexton:read(?TOKENS, User, key(Token)) of
        {ok, _} -> true;
        {error, not_found} -> false
    end.

-spec revoke(user(), token()) -> ok | {error, term()}.
revoke(User, Token) ->
    sexton:delete(?TOKENS, User, key(Token)).

%% @doc Gives a receipt once no file of any member holds the user's name or tokens.
-spec forget(user()) -> {ok, Receipt :: map()} | {error, term()}.
forget(User) ->
    sexton:erase(?DB, [{?TOKENS, User}]).

store(User, Options) ->
    Token = binary:encode_hex(crypto:strong_rand_bytes(16)),
    ok = sexton:put(?TOKENS, User, key(Token), #{issued_at => os:system_time(second)}, Options),
    Token.

%% Only a hash is stored, so a copy of the database logs no one in.
key(Token) ->
    crypto:hash(sha256, Token).
