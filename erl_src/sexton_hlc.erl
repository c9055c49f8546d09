%% @doc A hybrid logical clock on its own: `(UnixMillis bsl 16) bor Counter'.
%% It is safe to share between processes, and never goes back.
-module(sexton_hlc).

-export([new/0, new/1, now/1, update/2, peek/1, encode/2, decode/1]).
-export_type([clock/0]).

-type clock() :: reference().

%% @doc A clock at zero.
-spec new() -> clock().
new() ->
    new(0).

%% @doc A clock at `Seed'.
-spec new(sexton:hlc()) -> clock().
new(Seed) ->
    sexton_nif:hlc_new(Seed).

%% @doc A fresh timestamp, above every one that the clock has given or seen.
-spec now(clock()) -> sexton:hlc().
now(Clock) ->
    sexton_nif:hlc_now(Clock).

%% @doc A fresh timestamp that is also above `Peer', however far ahead that is.
-spec update(clock(), sexton:hlc()) -> sexton:hlc().
update(Clock, Peer) ->
    sexton_nif:hlc_update(Clock, Peer).

%% @doc The latest timestamp, without advancing the clock.
-spec peek(clock()) -> sexton:hlc().
peek(Clock) ->
    sexton_nif:hlc_peek(Clock).

-spec encode(non_neg_integer(), 0..65535) -> sexton:hlc().
encode(Millis, Counter) when Millis bsr 48 =:= 0, Counter bsr 16 =:= 0 ->
    (Millis bsl 16) bor Counter;
encode(_, _) ->
    sexton_args:badarg("the milliseconds must fit in 48 bits, and the counter in 16").

-spec decode(sexton:hlc()) -> {non_neg_integer(), 0..65535}.
decode(Hlc) when is_integer(Hlc), Hlc >= 0, Hlc < 1 bsl 64 ->
    {Hlc bsr 16, Hlc band 16#ffff};
decode(_) ->
    sexton_args:badarg("the timestamp must be an integer that fits in 64 bits").
