# A stdio MCP server for the tests. It notes its starts and its calls in the file $LOG.
# shellcheck shell=sh
echo start >> "$LOG"
echo 'a banner that is not JSON'
answer() { printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$1"; }
tool() { printf '{"name":"%s","inputSchema":{},"annotations":{"readOnlyHint":true}}' "$1"; }

while read -r request; do
    id=$(printf %s "$request" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
    case $request in *'"tools/call"'*) printf '%s\n' "$request" >> "$LOG" ;; esac
    case $request in
    *'"notifications/'*) ;;
    *'"initialize"'*)
        answer '"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},'\
'"serverInfo":{"name":"fake","version":"1"}}' ;;
    *'"tools/list"'*)
        answer '"result":{"tools":['"$(tool ok),$(tool die),$(tool babble),$(tool re.fuse)"']}' ;;
    *'"name":"ok"'*) answer '"result":{"content":[{"type":"text","text":"fine"}]}' ;;
    *'"name":"re.fuse"'*)
        answer '"result":{"content":[{"type":"text","text":"no"}],"isError":true}' ;;
    *'"name":"die"'*) echo "out of order, $KEY" >&2; exit 1 ;;
    *'"name":"babble"'*) echo '{{{'; sleep 60 ;;
    *) answer '"error":{"code":-32601,"message":"no such method"}' ;;
    esac
done
