quoll_test(media SOURCES media_test.cc LIBRARIES quoll_media)
