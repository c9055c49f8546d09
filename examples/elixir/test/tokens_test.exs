defmodule TokensTest do
  use ExUnit.Case

  test "a revoked token stops working, and its tombstone is reclaimed" do
    token = Tokens.issue("alice")
    assert Tokens.valid?("alice", token)
    assert :ok = Tokens.revoke("alice", token)
    refute Tokens.valid?("alice", token)
    assert {:ok, _} = :sexton.reclaim(:auth)
    assert %{tombstones: 0} = :sexton.status(:auth)
  end

  test "a token expires" do
    token = Tokens.issue("bob", ttl: 50)
    # ExUnit's timeout ends this wait if it never does.
    assert Stream.interval(10) |> Enum.any?(fn _ -> not Tokens.valid?("bob", token) end)
  end

  test "a forgotten user loses every token, and no one else does" do
    [carol, dave] = Enum.map(["carol", "dave"], &Tokens.issue/1)
    assert {:ok, %{unverified: []}} = Tokens.forget("carol")
    refute Tokens.valid?("carol", carol)
    assert Tokens.valid?("dave", dave)
  end
end
