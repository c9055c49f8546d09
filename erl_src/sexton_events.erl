%% @private Turns the replica's notices into `telemetry' events and log lines, away from the applier.
-module(sexton_events).
-behaviour(gen_server).

-export([start_link/1, failed/2, recovered/1, no_applier/1, could_not_leave/2]).
-export([init/1, handle_call/3, handle_cast/2, handle_info/2]).

-include_lib("kernel/include/logger.hrl").
-include("sexton.hrl").

%% The least time between two warnings that say the same.
-define(QUIET, 60000).

-record(state, {db :: sexton_registry:db(), warned = #{} :: #{term() => integer()}}).

-spec start_link(sexton_registry:db()) -> gen_server:start_ret().
start_link(Db) ->
    gen_server:start_link(?MODULE, Db, []).

-spec failed(sexton_registry:db(), term()) -> ok.
failed(Db, Reason) ->
    %% The applier calls this, and a handler may well ask it for the status.
    _ = spawn(fun() -> emit(Db, [storage, failed], #{count => 1}, #{reason => Reason}) end),
    log(error, Db, ["Writes have stopped while the storage reopens. ", sexton_error:format(Reason)]).

-spec recovered(sexton_registry:db()) -> ok.
recovered(Db) ->
    log(notice, Db, "The storage has reopened, and takes writes again.").

-spec no_applier(sexton_registry:db()) -> ok.
no_applier(Db) ->
    stalled(Db, no_applier, []),
    log(warning, Db, sexton_error:format(no_applier)).

-spec could_not_leave(sexton_registry:db(), term()) -> ok.
could_not_leave(Db, Reason) ->
    log(warning, Db, ["Stopping without having left. ", sexton_error:format(Reason)]).

-spec init(sexton_registry:db()) -> {ok, #state{}}.
init(#sexton_db{native = Native} = Db) ->
    ok = sexton_nif:attach(Native, events),
    {ok, #state{db = Db}}.

-spec handle_call(term(), gen_server:from(), #state{}) -> {reply, {error, unknown_call}, #state{}}.
handle_call(_Request, _From, State) ->
    {reply, {error, unknown_call}, State}.

-spec handle_cast(term(), #state{}) -> {noreply, #state{}}.
handle_cast(_Request, State) ->
    {noreply, State}.

-spec handle_info(term(), #state{}) -> {noreply, #state{}}.
handle_info({notice, {stalled, Stall, Holders, Lasting}}, #state{db = Db} = State) ->
    HeldBy = sexton_names:atoms(Holders),
    Reason = case Stall of undefined -> {held_by, HeldBy}; _ -> sexton_names:in_reason(Stall) end,
    stalled(Db, Reason, HeldBy),
    Text = fun() -> ["Reclamation is stalled. ", sexton_error:format(Reason)] end,
    {noreply, if Lasting -> warn(Reason, Text, State); true -> State end};
handle_info({notice, {frame_refused, From, Why}}, #state{db = Db} = State) ->
    emit(Db, [sync, frame_refused], #{count => 1}, #{from => sexton_names:atom(From), reason => Why}),
    Text = fun() -> sexton_error:format({frame_refused, sexton_names:atom(From), Why}) end,
    {noreply, warn({From, Why}, Text, State)};
handle_info({notice, Notice}, #state{db = Db} = State) ->
    notice(Notice, Db),
    {noreply, State};
handle_info(_Other, State) ->
    {noreply, State}.

notice({swept, Counts}, Db) ->
    emit(Db, [reclamation, swept], Counts, #{});
notice({trimmed, Count}, Db) ->
    emit(Db, [compaction, trimmed], #{trimmed => Count}, #{});
notice({condensed, Count}, Db) ->
    emit(Db, [compaction, condensed], #{events => Count}, #{});
notice({recovered, Counts}, Db) ->
    emit(Db, [sync, recovered], Counts, #{});
notice(erased, Db) ->
    emit(Db, [erasure, completed], #{count => 1}, #{});
notice({retired, Count}, Db) ->
    emit(Db, [retirement, completed], #{retired => Count}, #{});
notice({sponsored, Name}, Db) ->
    emit(Db, [bootstrap, sponsored], #{count => 1}, #{member => sexton_names:atom(Name)});
notice(bootstrap_began, Db) ->
    emit(Db, [bootstrap, started], #{count => 1}, #{});
notice({bootstrapped, #{set_aside := SetAside} = Counts}, Db) ->
    emit(Db, [bootstrap, completed], Counts, #{}),
    case SetAside of
        0 -> ok;
        _ -> log(warning, Db, io_lib:format("~b writes were set aside. See sexton:strays/1.", [SetAside]))
    end;
notice({departed, Why}, Db) ->
    emit(Db, [membership, departed], #{count => 1}, #{reason => Why}),
    if Why =:= left -> ok; true -> log(warning, Db, sexton_error:format(removed)) end.

stalled(Db, Reason, HeldBy) ->
    {Kind, Missing} =
        case Reason of
            {diverged, Name} -> {diverged, [Name]};
            {Tag, Names} -> {Tag, Names};
            _ -> {Reason, []}
        end,
    emit(Db, [reclamation, stalled], #{count => 1}, #{reason => Kind, missing_members => Missing, held_by => HeldBy}).

warn(Subject, Text, #state{db = Db, warned = Warned} = State) ->
    Now = erlang:monotonic_time(millisecond),
    case maps:filter(fun(_, At) -> Now - At < ?QUIET end, Warned) of
        #{Subject := _} ->
            State;
        Recent ->
            log(warning, Db, Text()),
            State#state{warned = Recent#{Subject => Now}}
    end.

log(Level, #sexton_db{name = Name}, Text) ->
    ?LOG(Level, "sexton ~tw: ~ts", [Name, Text], #{sexton_db => Name}).

emit(#sexton_db{name = Name}, Event, Measurements, Metadata) ->
    %% Nothing can have attached a handler without loading it.
    case erlang:function_exported(telemetry, execute, 3) of
        true -> telemetry:execute([sexton | Event], Measurements, Metadata#{db => Name});
        false -> ok
    end.
