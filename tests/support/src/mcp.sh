# A stdio MCP server. It notes its starts, calls and cancellations in files beside this one.
# shellcheck shell=sh
cd "$(dirname "$0")" || exit
echo start >>starts
echo 'a banner that is not JSON'

answer() { printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$1"; }
say() { answer '"result":{"content":[{"type":"text","text":"'"$1"'"}],"isError":'"$2"'}'; }
tool() { printf '{"name":"%s","inputSchema":{},"annotations":{"readOnlyHint":true}}' "$1"; }
tools="$(tool ok),$(tool slow),$(tool die),$(tool babble),$(tool flood),$(tool re.fuse)"

while read -r request; do
  id=$(printf %s "$request" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  case $request in *'"tools/call"'*) printf '%s\n' "$request" >>calls ;; esac
  case $request in
  *'"notifications/cancelled"'*) echo cancelled >>cancellations ;;
  *'"notifications/'*) ;;
  *'"initialize"'*)
    server='"serverInfo":{"name":"fake","version":"1"}'
    answer '"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},'"$server"'}'
    ;;
  *'"tools/list"'*) answer '"result":{"tools":['"$tools"']}' ;;
  *'"name":"ok"'*) say fine false ;;
  *'"name":"slow"'*)
    until [ -e released ]; do sleep 0.05; done
    say 'at last' false
    ;;
  *'"name":"re.fuse"'*) say no true ;;
  *'"name":"die"'*)
    echo "out of order, $KEY" >&2
    exit 1
    ;;
  *'"name":"babble"'*) echo '{{{' ;;
  *'"name":"flood"'*) cat /dev/zero ;;
  *) answer '"error":{"code":-32601,"message":"no such method"}' ;;
  esac
done
