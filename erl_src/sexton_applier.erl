%% @private The one process that changes a database. It gives the replica its turns, and reopens it after a fault.
-module(sexton_applier).
-behaviour(gen_server).

-export([start_link/1, init/1, handle_call/3, handle_cast/2, handle_info/2, terminate/2]).

-include("sexton.hrl").

-define(FIRST_BACKOFF, 100).
-define(LONGEST_BACKOFF, 5000).

-record(state, {
    db :: sexton_registry:db(),
    failed = false :: boolean(),
    %% The wait before the latest attempt to reopen, and when that attempt was due.
    backoff = none :: {pos_integer(), integer()} | none
}).

-spec start_link(sexton_registry:db()) -> gen_server:start_ret().
start_link(#sexton_db{name = Name} = Db) ->
    Options = [{spawn_opt, [{priority, high}]}],
    gen_server:start_link({local, sexton_registry:process(Name, applier)}, ?MODULE, Db, Options).

-spec init(sexton_registry:db()) -> {ok, #state{}, 0}.
init(#sexton_db{native = Native} = Db) ->
    process_flag(trap_exit, true),
    ok = sexton_nif:attach(Native, applier),
    {ok, #state{db = Db}, 0}.

-spec handle_call(term(), gen_server:from(), #state{}) -> {reply, {error, unknown_call}, #state{}, 0}.
handle_call(_Request, _From, State) ->
    {reply, {error, unknown_call}, State, 0}.

-spec handle_cast(term(), #state{}) -> {noreply, #state{}, 0}.
handle_cast(_Request, State) ->
    {noreply, State, 0}.

-spec handle_info(term(), #state{}) -> {noreply, #state{}, timeout()}.
handle_info(reopen, #state{db = #sexton_db{native = Native} = Db} = State) ->
    case sexton_nif:recover(Native) of
        ok ->
            sexton_events:recovered(Db),
            {noreply, State#state{failed = false}, 0};
        {error, _} ->
            {noreply, reopen_later(State), 0}
    end;
handle_info(_WorkOrTimeout, #state{db = #sexton_db{native = Native} = Db} = State) ->
    case sexton_nif:turn(Native) of
        {failed, _} when State#state.failed ->
            {noreply, State, infinity};
        {failed, Reason} ->
            sexton_events:failed(Db, Reason),
            {noreply, reopen_later(State#state{failed = true}), infinity};
        Timeout ->
            {noreply, State, Timeout}
    end.

%% A disk may reopen and still refuse the next write, so only a healthy spell resets the backoff.
reopen_later(#state{backoff = Before} = State) ->
    Now = erlang:monotonic_time(millisecond),
    Wait =
        case Before of
            {Last, Due} when Now - Due < 2 * ?LONGEST_BACKOFF -> min(2 * Last, ?LONGEST_BACKOFF);
            _ -> ?FIRST_BACKOFF
        end,
    _ = erlang:send_after(Wait, self(), reopen),
    State#state{backoff = {Wait, Now + Wait}}.

%% A crash leaves the storage open for the next applier. `killed' is the supervisor's fate.
-spec terminate(term(), #state{}) -> ok.
terminate(Reason, #state{db = Db}) when Reason =:= shutdown; Reason =:= killed ->
    sexton_db_sup:close(Db);
terminate(_Crash, _State) ->
    ok.
