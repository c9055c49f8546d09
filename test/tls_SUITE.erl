%% Members under TLS distribution, set up as the manual says.
-module(tls_SUITE).
-compile([export_all, nowarn_export_all]).

-include("sexton_test.hrl").
-include_lib("public_key/include/public_key.hrl").

-import(sexton_nodes, [call/4]).

suite() -> [{timetrap, {minutes, 2}}].

all() -> [only_nodes_with_the_groups_certificates_get_in].

init_per_testcase(_, Config) ->
    sexton_case:setup([{nodes, sexton_nodes:names(3)} | Config]).

end_per_testcase(_, Config) ->
    lists:foreach(fun sexton_nodes:kill/1, ?config(nodes, Config)),
    sexton_case:cleanup(Config).

%% All three have the same cookie, and the outsider trusts the group's authority.
only_nodes_with_the_groups_certificates_get_in(Config) ->
    [A, B, Outsider] = Nodes = ?config(nodes, Config),
    [Ours, Theirs] = [certificates(), certificates()],
    [start(Node, Own, Ours, Config) || {Node, Own} <- lists:zip(Nodes, [Ours, Ours, Theirs])],
    ok = call(A, sexton, put, [{db, t}, ?R, ?K, 1]),
    ?assertMatch({ok, _}, call(B, sexton, join, [db, A])),
    ?assertMatch({ok, {1, _}}, call(B, sexton, read, [{db, t}, ?R, ?K])),
    ?assertEqual({error, {unreachable, [A]}}, call(Outsider, sexton, join, [db, A])),
    ?assertEqual([A, B], call(A, sexton, members, [db])).

start(Node, Own, Trusted, Config) ->
    Side = fun(Role) ->
        [{verify, verify_peer}, lists:keyfind(cacerts, 1, map_get(Role, Trusted)) |
            lists:keydelete(cacerts, 1, map_get(Role, Own))]
    end,
    Settings = [{server, [{fail_if_no_peer_cert, true} | Side(server_config)]}, {client, Side(client_config)}],
    File = sexton_case:dir(Config, Node),
    ok = file:write_file(File, io_lib:format("~p.~n", [Settings])),
    sexton_nodes:start(Node, ["-proto_dist", "inet_tls", "-ssl_dist_optfile", File, "-kernel", "logger_level", "none"]),
    {ok, _} = call(Node, sexton, open, [db, #{storage => memory, tables => [t]}]).

certificates() ->
    Key = [{key, {namedCurve, secp256r1}}, {digest, sha256}],
    Names = [{dNSName, "127.0.0.1"}, {iPAddress, [127, 0, 0, 1]}],
    Host = #'Extension'{extnID = ?'id-ce-subjectAltName', extnValue = Names, critical = false},
    Chain = #{root => Key, peer => [{extensions, [Host]} | Key]},
    public_key:pkix_test_data(#{server_chain => Chain, client_chain => Chain}).
