%% @private The one process that changes a database. It gives the replica its turns, and reopens it after a fault.
-module(sexton_applier).
-behaviour(gen_server).

-export([start_link/1, init/1, handle_call/3, handle_cast/2, handle_info/2, terminate/2]).

-include("sexton.hrl").

-define(FIRST_BACKOFF, 100).
-define(LONGEST_BACKOFF, 5000).

-record(state, {
    db :: sexton_registry:db(),
    %% The wait before the latest attempt to reopen, while the database is failed.
    backoff = none :: pos_integer() | none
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
handle_info(reopen, #state{db = #sexton_db{native = Native} = Db, backoff = Backoff} = State) ->
    case sexton_nif:recover(Native) of
        ok ->
            sexton_events:recovered(Db),
            {noreply, State#state{backoff = none}, 0};
        {error, _} ->
            {noreply, reopen_after(min(2 * Backoff, ?LONGEST_BACKOFF), State), 0}
    end;
handle_info(_WorkOrTimeout, #state{db = #sexton_db{native = Native} = Db} = State) ->
    case sexton_nif:turn(Native) of
        {failed, Reason} when State#state.backoff =:= none ->
            sexton_events:failed(Db, Reason),
            {noreply, reopen_after(?FIRST_BACKOFF, State), infinity};
        {failed, _} ->
            {noreply, State, infinity};
        Timeout ->
            {noreply, State, Timeout}
    end.

reopen_after(Backoff, State) ->
    _ = erlang:send_after(Backoff, self(), reopen),
    State#state{backoff = Backoff}.

%% A crash leaves the storage open for the next applier.
-spec terminate(term(), #state{}) -> ok.
terminate(shutdown, #state{db = #sexton_db{native = Native} = Db}) ->
    ok = sexton_nif:close(Native),
    sexton_registry:remove(Db);
terminate(_Crash, _State) ->
    ok.
