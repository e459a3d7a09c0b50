# Imported from @modelcontextprotocol/server-filesystem, then narrowed and described for this desk.
# NOTES_DIR is the one folder that the server may touch.
tools:
  read_text_file:
    description: Read a note.
    arguments:
      properties:
        path: {type: string}
      required: [path]
    promise: read_only
    adapter:
      kind: mcp
      command: [mcp-server-filesystem, "${NOTES_DIR}"]

  write_file:
    description: Write a note, in place of any that has this path.
    arguments:
      properties:
        path: {type: string}
        content: {type: string}
      required: [path, content]
    promise: none
    adapter:
      kind: mcp
      command: [mcp-server-filesystem, "${NOTES_DIR}"]
