version: v2
lint:
  use: [STANDARD, COMMENTS]
  # Python's imports mirror the folder, and the name `shapedex` belongs to the client.
  except: [PACKAGE_DIRECTORY_MATCH]
