%% @private Errors in words, each with its remedy.
-module(sexton_error).

-export([format/1]).

-spec format(term()) -> string().
format({error, Reason}) ->
    format(Reason);
format(Reason) ->
    try unicode:characters_to_list(sentence(Reason)) of
        Text when is_list(Text) -> Text;
        _ -> unknown(Reason)
    catch
        error:_ -> unknown(Reason)
    end.

unknown(Reason) ->
    lists:flatten(io_lib:format("Unknown error: ~tP.", [Reason, 10])).

sentence(not_found) -> "The key has no value.";
sentence(already_open) -> "A database of this name is already open. Use it by name, or close it first.";
sentence(closed) -> "The database is closed. Open it with sexton:open/2, and take new handles.";
sentence(timeout) -> "The call timed out; a write may still take effect. Give a longer timeout, or see sexton:why/1.";
sentence(read_only) -> "The database is read-only. Open it without read_only to change it.";
sentence(bootstrapping) -> "This member is taking a snapshot from its group. Wait with sexton:await_ready/2.";
sentence(removed) -> "This member was removed from its group and serves nothing. Use sexton:join/2 to come back.";
sentence(leaving) -> "This member is leaving its group. Write on another member.";
sentence(idle) -> "Nothing has been written yet, so there is nothing to reclaim.";
sentence(no_members) ->
    "Clustering is on and there is no other member. Add one, or reopen with cluster => false.";
sentence({unconfirmed, Names}) ->
    ["No report counts yet from ", names(Names), ". ", start_or_leave()];
sentence({held_by, Names}) ->
    ["Recent events have not been confirmed by ", names(Names), ". ", start_or_leave()];
sentence({unreachable, Names}) ->
    ["Cannot reach ", names(Names), ". ", start_or_leave()];
sentence({no_quorum, []}) ->
    "The call asks for more members than there are; a write stands all the same. Give a lower r or w.";
sentence({no_quorum, Names}) ->
    ["No answer came in time from ", names(Names), ". A write stands, and reaches them when they are in touch. ",
        "Start or reconnect them, or give a lower r or w."];
sentence({registers_only, Option, Crdt}) ->
    io_lib:format("The option ~s is for lww_register tables, and this is a ~s. Leave it out.", [Option, Crdt]);
sentence(not_versioned) ->
    "The table keeps no versions, or kept none when the snapshot was taken. See sexton:alter_table/2.";
sentence({over_budget, #{retained_bytes := Bytes, lagging := Lagging, absent := Absent, snapshots := Pins} = Plan}) ->
    Members = Lagging ++ [Name || map_get(no_quorum, Plan), Name <- Absent],
    [
        io_lib:format("The table holds ~b bytes, which is over its budget. ", [Bytes]),
        [["Old versions wait for ", names(Members), "; start or reconnect them. "] || Members =/= []],
        [["Snapshots hold some: release ", names(maps:keys(Pins)), ". "] || map_size(Pins) > 0],
        "Delete keys, or raise the budget with sexton:alter_table/2."
    ];
sentence({snapshot_exists, Name}) -> ["There is a snapshot ", names([Name]), ". Release it, or use another name."];
sentence({no_such_snapshot, Name}) ->
    ["There is no snapshot ", names([Name]), " here. See sexton:snapshots/1, after sexton:sync/1 if it is new."];
sentence(snapshot_unavailable) ->
    "No member in touch can answer for the snapshot, or two took its name at once. Read it on the member that "
    "took it, or release it and take another.";
sentence({waiting_for, Id, Obstacles}) ->
    Members = [Name || Name <- Obstacles, not is_tuple(Name)],
    [
        "The erasure ", names([Id]), " has hidden the data, and goes on. ",
        [["It waits for ", names(Members), ". ", start_or_leave(), " "] || Members =/= []],
        [["It waits until the snapshot ", names([Name]), " is released. "] || {snapshot, Name} <- Obstacles],
        [["It waits until ", names([Name]), " has adopted or discarded its strays. "] || {strays, Name} <- Obstacles],
        "Call again with the same id for the receipt."
    ];
sentence({diverged, Name}) ->
    [
        "This member and ", names([Name]), " each hold history that the other cannot take in. On the one that is to "
        "give way, run sexton:join(Db, OtherNode, #{data => merge}), or discard in place of merge."
    ];
sentence(unservable) -> "This member is bootstrapping, removed or failed. See sexton:why/1.";
sentence(membership_unavailable) -> "The transport cannot say who is there. Start Partisan.";
sentence(no_applier) -> "The applier is not running, so nothing is reclaimed. Its supervisor restarts it; try again.";
sentence(not_a_member) -> "No member has that name. See sexton:members/1.";
sentence(last_member) -> "The last member cannot leave. Close the database, and destroy it if it is not wanted.";
sentence(has_data) ->
    "This node holds writes that the group lacks. Join with #{data => merge} to keep them, or #{data => discard}.";
sentence(cluster_off) -> "One of the two databases was opened with cluster => false. Reopen it without that option.";
sentence({has_members, Names}) ->
    ["The storage belongs to a group with ", names(Names), ". Remove them first, or leave clustering on."];
sentence({not_a_founder, Name}) ->
    ["The members option must include this member, ", names([Name]), ". Add it, or use seeds to join a group."];
sentence(too_old) -> "A reclaimed delete may have beaten this timestamp. Write without one.";
sentence(too_far_ahead) -> "The timestamp is over five minutes ahead of the clock. Take one from sexton:tick/1.";
sentence(overflow) -> "The number would leave the signed 64-bit range. Use a smaller one, or another key.";
sentence({too_large, What, Limit}) -> io_lib:format("The ~s is over the limit of ~b bytes. Split it.", [What, Limit]);
sentence(several_databases) -> "A batch is atomic within one database only. Make one call for each.";
sentence({no_such_table, Name}) -> ["There is no table ", names([Name]), ". Declare it with sexton:open_table/3."];
sentence(no_such_table) -> "The table is not declared here. Declare it with sexton:open_table/3.";
sentence({crdt_mismatch, Crdt}) -> io_lib:format("The table is a ~s. Open it as that, or use another name.", [Crdt]);
sentence({no_removal_op, Crdt}) -> io_lib:format("A ~s has no removal. Use a type that has one.", [Crdt]);
sentence({bad_op, Crdt}) -> io_lib:format("A ~s has no such operation. See its entry in the manual.", [Crdt]);
sentence({not_batchable, Crdt}) -> io_lib:format("A ~s takes one operation at a time. Use apply_many/1.", [Crdt]);
sentence({unknown_map_edit_keys, Keys}) -> io_lib:format("A map edit takes put and rmv, not ~tP.", [Keys, 10]);
sentence({invalid_map_edit, _}) -> "A map edit must be #{put => Map, rmv => List}.";
sentence({unsupported, What}) -> io_lib:format("Sexton does not support ~tw. Keep such tables in bondy_db.", [What]);
sentence({unknown_option, Key}) -> io_lib:format("There is no option ~tP here. Check its spelling.", [Key, 10]);
sentence({bad_option, transport, partisan}) ->
    "The partisan application is not in the code path. Add it to the release.";
sentence({bad_option, Key, Value}) ->
    io_lib:format("The option ~tw cannot be ~tP. See the manual for its values.", [Key, Value, 10]);
sentence({missing_option, dir}) -> "The option dir is required. Give one, or use storage => memory.";
sentence({conflicting_options, Keys}) -> ["The options ", names(Keys), " contradict each other. Drop one."];
sentence(dir_in_use) -> "The directory is open, here or in another VM. Close that database first.";
sentence(dir_not_empty) -> "The directory is not empty. Give a new or empty one.";
sentence(not_a_database) -> "The directory is not a Sexton database. Check the path.";
sentence(not_a_projection) -> "The directory holds something other than a Sexton projection. Give a new or empty one.";
sentence(no_frontier) -> "Some member lacks even the oldest logged event. Let it catch up, or remove it.";
sentence({shard_count_mismatch, [{requested, _}, {existing, Count}]}) ->
    io_lib:format("The database's tables and indexes share ~b shards. Give each that count.", [Count]);
sentence({unknown_shard, Shard}) -> io_lib:format("There is no shard ~tP. Use one below the count.", [Shard, 10]);
sentence({invalid_table_name, Name}) ->
    ["The name ", names([Name]), " holds a slash or a dollar sign. Choose another."];
sentence({newer_format, Found, Known}) ->
    io_lib:format("The data has format ~b, and this release reads up to ~b. Upgrade Sexton.", [Found, Known]);
sentence({frame_refused, From, malformed}) -> ["A frame from ", names([From]), " was unreadable, and dropped."];
sentence({frame_refused, From, Why}) -> ["A frame from ", names([From]), " was refused. ", sentence(Why)];
sentence({storage, Why}) ->
    io_lib:format("The storage failed: ~ts. Free space or mend the disk; an open database then resumes.", [Why]);
sentence({corrupt, Why}) ->
    io_lib:format("The data is damaged: ~ts. Destroy the directory and start the member again to rebuild it "
        "from its peers, or restore a backup.", [Why]);
sentence({nif_not_loaded, Why}) ->
    io_lib:format("The native library did not load: ~ts. Build it for this machine with rebar3 compile.", [Why]).

start_or_leave() ->
    "Start or reconnect each, or remove one that is gone for good with sexton:leave/2.".

names(Names) ->
    lists:join(", ", [io_lib:format("~tw", [Name]) || Name <- Names]).
