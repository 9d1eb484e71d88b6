# cmake -DOUTPUT=FILE -DNAMES=A|B -DSOURCES=A|B -P embed.cmake writes embedded_files(). A source "none" is empty.
string(REPLACE "|" ";" NAMES "${NAMES}")
string(REPLACE "|" ";" SOURCES "${SOURCES}")

set(entries "")
foreach(name source IN ZIP_LISTS NAMES SOURCES)
  set(hex "")
  if(NOT source STREQUAL "none")
    file(READ "${source}" hex HEX)
  endif()
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
  string(APPEND entries "      {\"${name}\", \"${escaped}\"sv},\n")
endforeach()

file(WRITE "${OUTPUT}" "#include \"server/page.h\"

std::span<const quoll::EmbeddedFile> quoll::embedded_files() {
  using namespace std::string_view_literals;
  static constexpr EmbeddedFile kFiles[] = {
${entries}  };
  return kFiles;
}
")
