%% @private A caller's side of the applier's queue.
-module(sexton_call).

-export([request/3, wait/3, write/4, serving/3]).
-export_type([terms/0]).

-type terms() :: {sexton_nif:quorum(), sexton_nif:ttl(), timeout()}.

%% Stands for `infinity' in the native calls.
-define(FOREVER, (1 bsl 62)).
%% The applier ends a wait on other members itself, and names them. This gives it time to.
-define(GRACE, 2000).
%% More than this is copied on a dirty scheduler.
-define(LIGHT_BYTES, (128 bsl 10)).

-spec request(sexton_nif:database(), term(), timeout()) -> term().
request(Native, Request, Timeout) ->
    Tag = make_ref(),
    Submitted =
        case Request of
            {erase, _, _, _} -> sexton_nif:request_heavy(Native, Tag, Request);
            _ -> sexton_nif:request(Native, Tag, Request)
        end,
    case Submitted of
        Ticket when is_integer(Ticket) -> await(Native, Tag, Ticket, Timeout, []);
        full -> case timed(Native, room, Timeout) of {ok, Left} -> request(Native, Request, Left); Error -> Error end;
        Error -> Error
    end.

%% For a request that waits on other members, and so takes its timeout as a last element.
-spec wait(sexton_nif:database(), tuple(), timeout()) -> term().
wait(Native, Request, Timeout) ->
    request(Native, erlang:append_element(Request, millis(Timeout)), add(Timeout, ?GRACE)).

-spec write(sexton_nif:database(), [sexton_nif:write()], wait | async, terms()) -> ok | {error, term()}.
write(Native, Writes, Mode, Terms) ->
    case write_once(Native, Writes, Mode, Terms) of
        ok -> ok;
        full -> write_after(room, Native, Writes, Mode, Terms);
        {error, bootstrapping} -> write_after(serving, Native, Writes, Mode, Terms);
        Error -> Error
    end.

write_after(What, Native, Writes, Mode, {Quorum, Ttl, Timeout} = Terms) ->
    %% A writer that does not wait is held for as long as the queue is full.
    Patience = if What =:= room, Mode =:= async -> infinity; true -> Timeout end,
    case timed(Native, What, Patience) of
        {ok, _} when Patience =:= infinity -> write(Native, Writes, Mode, Terms);
        {ok, Left} -> write(Native, Writes, Mode, {Quorum, Ttl, Left});
        Error -> Error
    end.

write_once(Native, Writes, async, {_, Ttl, _}) ->
    enqueue(Native, async, Writes, 1, Ttl, 0);
write_once(Native, Writes, wait, {Quorum, Ttl, Timeout}) ->
    Tag = make_ref(),
    case enqueue(Native, Tag, Writes, Quorum, Ttl, millis(Timeout)) of
        Ticket when is_integer(Ticket), Quorum =:= default -> await(Native, Tag, Ticket, Timeout, Writes);
        Ticket when is_integer(Ticket), Quorum =:= 1 -> await(Native, Tag, Ticket, Timeout, []);
        Ticket when is_integer(Ticket) -> await(Native, Tag, Ticket, add(Timeout, ?GRACE), []);
        Other -> Other
    end.

enqueue(Native, Tag, Writes, Quorum, Ttl, Millis) ->
    try
        case is_light(Writes, 0) andalso sexton_nif:write(Native, Tag, Writes, Quorum, Ttl, Millis) of
            Heavy when Heavy =:= heavy; Heavy =:= false ->
                sexton_nif:write_heavy(Native, Tag, Writes, Quorum, Ttl, Millis);
            Result ->
                Result
        end
    catch
        error:badarg -> sexton_args:bad_cell([{Realm, Key} || {_, Realm, Key, _} <- Writes])
    end.

%% The native side cannot learn the size of a binary that starts within a byte without copying it.
is_light(_Writes, Bytes) when Bytes > ?LIGHT_BYTES -> false;
is_light([{_, _, _, Op} | Rest], Bytes) -> is_light(Rest, Bytes + sexton_op:bytes(Op));
is_light([], _Bytes) -> true.

%% Runs a read again once a bootstrap has ended.
-spec serving(sexton_nif:database(), timeout(), fun(() -> Result)) -> Result | {error, term()}.
serving(Native, Timeout, Read) ->
    case Read() of
        {error, bootstrapping} ->
            case timed(Native, serving, Timeout) of
                {ok, Left} -> serving(Native, Left, Read);
                Error -> Error
            end;
        Result ->
            Result
    end.

%% Gives the time that is left.
timed(Native, What, Timeout) ->
    Began = erlang:monotonic_time(millisecond),
    case (if What =:= room -> request(Native, room, Timeout); true -> wait(Native, {await_serving}, Timeout) end) of
        ok -> {ok, add(Timeout, Began - erlang:monotonic_time(millisecond))};
        Error -> Error
    end.

%% `Writes' are those that go by their tables' own `w', which is looked at only once the time is up.
await(Native, Tag, Ticket, Timeout, Writes) ->
    receive
        {Tag, Reply} -> sexton_names:in_reply(Reply)
    after Timeout ->
        case lists:any(fun({Table, _, _, _}) -> sexton_nif:needs_quorum(Native, Table, w) end, Writes) of
            true -> await(Native, Tag, Ticket, ?GRACE, []);
            false -> abandon(Native, Tag, Ticket)
        end
    end.

abandon(Native, Tag, Ticket) ->
    case sexton_nif:abandon(Native, Ticket) of
        true -> {error, timeout};
        false -> receive {Tag, Reply} -> sexton_names:in_reply(Reply) end
    end.

millis(infinity) -> ?FOREVER;
millis(Timeout) -> Timeout.

add(infinity, _) -> infinity;
add(Timeout, Millis) -> min(max(0, Timeout + Millis), 16#ffffffff).
