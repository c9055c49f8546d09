%% @private A caller's side of the applier's queue.
-module(sexton_call).

-export([request/3, write/5, serving/3]).

%% Stands for `infinity' in the native calls.
-define(FOREVER, (1 bsl 62)).
%% The applier ends a wait on other members itself, and names them. This gives it time to.
-define(GRACE, 2000).

-spec request(sexton_nif:database(), term(), timeout()) -> term().
request(Native, {Wait, Limit}, _Timeout) when Wait =:= await_ready; Wait =:= await_serving ->
    submit(Native, {Wait, millis(Limit)}, add(Limit, ?GRACE));
request(Native, Request, Timeout) ->
    submit(Native, Request, Timeout).

submit(Native, Request, Timeout) ->
    Tag = make_ref(),
    case sexton_nif:request(Native, Tag, Request) of
        Ticket when is_integer(Ticket) -> await(Native, Tag, Ticket, Timeout);
        Error -> Error
    end.

-spec write(sexton_nif:database(), [sexton_nif:write()], wait | async, sexton:quorum(), timeout()) ->
    ok | {error, term()}.
write(Native, Writes, Mode, Quorum, Timeout) ->
    case write_once(Native, Writes, Mode, Quorum, Timeout) of
        ok -> ok;
        full -> write_after(room, Native, Writes, Mode, Quorum, Timeout);
        {error, bootstrapping} -> write_after({await_serving, Timeout}, Native, Writes, Mode, Quorum, Timeout);
        Error -> Error
    end.

write_after(Request, Native, Writes, Mode, Quorum, Timeout) ->
    %% A writer that does not wait is held for as long as the queue is full.
    Patience = if Request =:= room, Mode =:= async -> infinity; true -> Timeout end,
    case timed(Native, Request, Patience) of
        {ok, _} when Patience =:= infinity -> write(Native, Writes, Mode, Quorum, Timeout);
        {ok, Left} -> write(Native, Writes, Mode, Quorum, Left);
        Error -> Error
    end.

write_once(Native, Writes, async, Quorum, _Timeout) ->
    enqueue(Native, async, Writes, Quorum, 0);
write_once(Native, Writes, wait, Quorum, Timeout) ->
    Tag = make_ref(),
    case enqueue(Native, Tag, Writes, Quorum, millis(Timeout)) of
        Ticket when is_integer(Ticket), Quorum =:= 1 -> await(Native, Tag, Ticket, Timeout);
        Ticket when is_integer(Ticket) -> await(Native, Tag, Ticket, add(Timeout, ?GRACE));
        Other -> Other
    end.

enqueue(Native, Tag, Writes, Quorum, Millis) ->
    try
        case sexton_nif:write(Native, Tag, Writes, Quorum, Millis) of
            heavy -> sexton_nif:write_heavy(Native, Tag, Writes, Quorum, Millis);
            Result -> Result
        end
    catch
        error:badarg -> sexton_error:bad_cell([{Realm, Key} || {_, Realm, Key, _} <- Writes])
    end.

%% Runs a read again once a bootstrap has ended.
-spec serving(sexton_nif:database(), timeout(), fun(() -> Result)) -> Result | {error, term()}.
serving(Native, Timeout, Read) ->
    case Read() of
        {error, bootstrapping} ->
            case timed(Native, {await_serving, Timeout}, Timeout) of
                {ok, Left} -> serving(Native, Left, Read);
                Error -> Error
            end;
        Result ->
            Result
    end.

%% Gives the time that is left.
timed(Native, Request, Timeout) ->
    Began = erlang:monotonic_time(millisecond),
    case request(Native, Request, Timeout) of
        ok -> {ok, add(Timeout, Began - erlang:monotonic_time(millisecond))};
        Error -> Error
    end.

await(Native, Tag, Ticket, Timeout) ->
    receive
        {Tag, Reply} -> sexton_names:in_reply(Reply)
    after Timeout ->
        case sexton_nif:abandon(Native, Ticket) of
            true -> {error, timeout};
            false -> receive {Tag, Reply} -> sexton_names:in_reply(Reply) end
        end
    end.

millis(infinity) -> ?FOREVER;
millis(Timeout) -> Timeout.

add(infinity, _) -> infinity;
add(Timeout, Millis) -> min(max(0, Timeout + Millis), 16#ffffffff).
