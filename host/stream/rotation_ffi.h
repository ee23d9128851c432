struct file_facts {
  char mark[96]; // as a follower's, of a file of which nothing has been read. Its first two words identify the file
  double size;
  double begun_ms;   // the earliest time at which it is known to have existed
  double changed_ms; // when it was last written or renamed
};

// False if there is no such regular file.
bool rotation_inspect(const char *path, struct file_facts *facts);
// Whether `name` can hardly be anything but a rotation of `followed`, as app.log.1 and app-20240131.log of app.log.
bool rotation_is_surely_named(const char *name, const char *followed);
