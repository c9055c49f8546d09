%% @private Hands changes to subscribers. One that falls behind gets a reset in place of what it missed.
-module(sexton_feed).
-behaviour(gen_server).

-export([create/0, start_link/1, subscribe/1, unsubscribe/1]).
-export([init/1, handle_call/3, handle_cast/2, handle_info/2, terminate/2]).
-export_type([subscription/0]).

-include("sexton.hrl").

%% A subscriber with this many messages unread is sent no more.
-define(FULL_MAILBOX, 10000).
%% Nor is one that has been sent this many bytes since its mailbox was last seen empty.
-define(FULL_BYTES, (64 bsl 20)).
-define(RECHECK, 100).

-type subscription() :: reference().

-record(subscriber, {
    pid :: pid(),
    table :: binary(),
    monitor :: reference(),
    unread_bytes = 0 :: non_neg_integer(),
    %% It has missed changes, and is owed a reset after the last of those.
    behind = false :: boolean()
}).

-record(state, {
    name :: atom(),
    native :: sexton_nif:database(),
    subscribers = #{} :: #{subscription() => #subscriber{}}
}).

%% Subscriptions are also kept here, as `{Subscription, DbName, Pid, Table}', to outlive a crash.
-spec create() -> ok.
create() ->
    ?MODULE = ets:new(?MODULE, [named_table, public]),
    ok.

-spec start_link(sexton_registry:db()) -> gen_server:start_ret().
start_link(#sexton_db{name = Name} = Db) ->
    gen_server:start_link({local, sexton_registry:process(Name, feed)}, ?MODULE, Db, []).

-spec subscribe(sexton_registry:table()) -> {ok, subscription()} | {error, term()}.
subscribe(#sexton_table{db = Name, native = Native, id = Id}) ->
    try gen_server:call(sexton_registry:process(Name, feed), {subscribe, Native, Id}, infinity) of
        {ok, _} = Subscribed ->
            case sexton_call:request(Native, barrier, infinity) of
                ok -> Subscribed;
                Error -> Error
            end;
        Error ->
            Error
    catch
        exit:_ -> {error, closed}
    end.

%% Nothing more arrives once this has returned.
-spec unsubscribe(subscription()) -> ok.
unsubscribe(Subscription) ->
    try
        [{_, Name, _, _}] = ets:take(?MODULE, Subscription),
        gen_server:call(sexton_registry:process(Name, feed), {unsubscribe, Subscription}, infinity)
    catch
        _:_AlreadyEnded -> ok
    end.

-spec init(sexton_registry:db()) -> {ok, #state{}}.
init(#sexton_db{name = Name, native = Native}) ->
    process_flag(trap_exit, true),
    ok = sexton_nif:attach(Native, feed),
    Kept = ets:select(?MODULE, [{{'$1', '$2', '$3', '$4'}, [{'=:=', '$2', {const, Name}}], [['$1', '$3', '$4']]}]),
    Subscribers = maps:from_list([{Ref, reset(Ref, subscriber(Ref, Pid, Table))} || [Ref, Pid, Table] <- Kept]),
    {ok, watch(#state{name = Name, native = Native, subscribers = Subscribers})}.

subscriber(Subscription, Pid, Table) ->
    #subscriber{pid = Pid, table = Table, monitor = monitor(process, Pid, [{tag, {down, Subscription}}])}.

-spec handle_call(term(), gen_server:from(), #state{}) -> {reply, term(), #state{}}.
handle_call({subscribe, Native, Table}, {Pid, _}, #state{name = Name, native = Native, subscribers = All} = State) ->
    Ref = make_ref(),
    true = ets:insert(?MODULE, {Ref, Name, Pid, Table}),
    {reply, {ok, Ref}, watch(State#state{subscribers = All#{Ref => subscriber(Ref, Pid, Table)}})};
handle_call({unsubscribe, Subscription}, _From, State) ->
    {reply, ok, forget(Subscription, State)};
handle_call(_ForAnEarlierOpening, _From, State) ->
    {reply, {error, closed}, State}.

-spec handle_cast(term(), #state{}) -> {noreply, #state{}}.
handle_cast(_Request, State) ->
    {noreply, State}.

-spec handle_info(term(), #state{}) -> {noreply, #state{}}.
handle_info({changes, Encoded, Bytes}, #state{native = Native} = State) ->
    case sexton_nif:open_changes(Native, Encoded, Bytes) of
        {ok, Changes} ->
            ByTable = maps:groups_from_list(fun({{{Table, _}, _, _, _}, _, _}) -> Table end, fun change/1, Changes),
            Offer = fun(Ref, One) -> offer(Ref, One, maps:get(One#subscriber.table, ByTable, []), Bytes) end,
            {noreply, each(Offer, State)};
        {error, _} ->
            handle_info(reset, State)
    end;
handle_info(reset, State) ->
    {noreply, each(fun(Ref, One) -> reset(Ref, One) end, State)};
handle_info({recheck, Ref}, #state{subscribers = All} = State) when is_map_key(Ref, All) ->
    {noreply, State#state{subscribers = All#{Ref := recheck(Ref, map_get(Ref, All))}}};
handle_info({{down, Subscription}, _, _, _, _}, State) ->
    {noreply, forget(Subscription, State)};
handle_info(_Other, State) ->
    {noreply, State}.

-spec terminate(term(), #state{}) -> ok.
terminate(shutdown, #state{subscribers = All}) ->
    %% In its user's own tree, a database can outlast the application and its table.
    _ = [ets:delete(?MODULE, Ref) || sexton_registry:exists(), Ref <- maps:keys(All)],
    ok;
terminate(_Crash, _State) ->
    ok.

each(Fun, #state{subscribers = All} = State) ->
    State#state{subscribers = maps:map(Fun, All)}.

change({{{_, Crdt}, Realm, Key, Op}, Hlc, Source}) ->
    #{realm => Realm, key => Key, op => sexton_op:from_native(Crdt, Op), hlc => Hlc, source => Source}.

offer(_Ref, #subscriber{behind = Behind} = Subscriber, Changes, _Bytes) when Behind; Changes =:= [] ->
    Subscriber;
offer(Ref, #subscriber{pid = Pid} = Subscriber, Changes, Bytes) ->
    Unread = unread(Pid),
    UnreadBytes = if Unread =:= 0 -> 0; true -> Subscriber#subscriber.unread_bytes end,
    case Unread < ?FULL_MAILBOX andalso UnreadBytes < ?FULL_BYTES of
        true ->
            lists:foreach(fun(Change) -> Pid ! {sexton, Ref, Change} end, Changes),
            Subscriber#subscriber{unread_bytes = UnreadBytes + Bytes};
        false ->
            _ = erlang:send_after(?RECHECK, self(), {recheck, Ref}),
            (reset(Ref, Subscriber))#subscriber{behind = true}
    end.

%% The subscriber may have reread its table on the first reset, while changes were still being skipped.
recheck(Ref, #subscriber{pid = Pid} = Subscriber) ->
    case unread(Pid) < ?FULL_MAILBOX div 100 of
        true -> reset(Ref, Subscriber#subscriber{behind = false, unread_bytes = 0});
        false -> _ = erlang:send_after(?RECHECK, self(), {recheck, Ref}), Subscriber
    end.

reset(_Ref, #subscriber{behind = true} = Subscriber) ->
    Subscriber;
reset(Ref, #subscriber{pid = Pid} = Subscriber) ->
    Pid ! {sexton, Ref, reset},
    Subscriber.

unread(Pid) ->
    case process_info(Pid, message_queue_len) of
        {_, Length} -> Length;
        undefined -> 0
    end.

forget(Subscription, #state{subscribers = All} = State) when is_map_key(Subscription, All) ->
    demonitor((map_get(Subscription, All))#subscriber.monitor, [flush]),
    true = ets:delete(?MODULE, Subscription),
    watch(State#state{subscribers = maps:remove(Subscription, All)});
forget(_Subscription, State) ->
    State.

watch(#state{native = Native, subscribers = All} = State) ->
    ok = sexton_nif:watch(Native, lists:usort([Table || #subscriber{table = Table} <- maps:values(All)])),
    State.
