#include "hub/repository.h"

#include <gtest/gtest.h>

#include "base/error.h"

namespace quoll {
namespace {

std::vector<ModelFiles> models(const std::vector<std::string>& paths) {
  std::vector<RepositoryFile> files;
  for (const std::string& path : paths) files.push_back({path, 1});
  return models_among(files);
}

std::string selected(const std::vector<std::string>& paths, const std::string& quant = "") {
  const std::vector<ModelFiles> all = models(paths);
  const ModelFiles* model = select_model(all, {"a/b", quant});
  return model != nullptr ? model->entry : "nothing";
}

TEST(ModelName, TakesTheFormsThatPeopleCopy) {
  for (const char* text : {"Qwen/Qwen3.5-0.8B", " Qwen/Qwen3.5-0.8B\n",
                           "https://huggingface.co/Qwen/Qwen3.5-0.8B/", "Qwen/Qwen3.5-0.8B:latest"})
    EXPECT_EQ(ModelName::parse(text).text(), "Qwen/Qwen3.5-0.8B") << text;
  EXPECT_EQ(ModelName::parse("hf.co/a/b:UD-Q4_K_XL").quant, "UD-Q4_K_XL");
}

TEST(ModelName, RefusesWhatCouldNotBeAFolderOfItsOwn) {
  for (const char* text :
       {"", "a", "a/", "/b", "a/b/c", "../b", "a/..", "a--b/c", "a-/b", "a/b c", "a/b?x", "a/b:", "a/b:x/y"})
    EXPECT_THROW(ModelName::parse(text), Error) << text;
}

TEST(ModelName, QuotesAFileNameForTheShell) {
  EXPECT_EQ((ModelName{"a/b", "", "it's $(big).gguf"}.flags()), R"(-hf a/b -hff 'it'\''s $(big).gguf')");
}

TEST(Selection, AFoldersTokenizerMayLieInTheFolderForCompatibility) {
  const std::vector<ModelFiles> found =
      models({"config.json", "model.safetensors", "encoding_qwen4.py", "tokenizer-compat/tokenizer.json",
              "tokenizer-compat/chat_template.jinja"});
  ASSERT_EQ(found.size(), 1U);
  EXPECT_EQ(found.front().files.size(), 4U);
}

TEST(Selection, AQuantMatchesAsAWholeWordInAnyCase) {
  const std::vector<std::string> paths = {"m-BF16.gguf", "m-F16.gguf", "m-IQ2_K.gguf", "m-UD-Q4_K_M.gguf"};
  EXPECT_EQ(selected(paths, "q4_k_m"), "m-UD-Q4_K_M.gguf");
  EXPECT_EQ(selected(paths, "F16"), "m-F16.gguf");
  EXPECT_EQ(selected(paths, "Q4_K"), "nothing");
  EXPECT_EQ(selected(paths, "Q2_K"), "nothing");
}

TEST(Selection, WithoutAQuantQ4KMComesFirstThenQ40ThenTheFirstFile) {
  EXPECT_EQ(selected({"m-Q2_K.gguf", "m-Q4_0.gguf", "m-Q4_K_M.gguf"}), "m-Q4_K_M.gguf");
  EXPECT_EQ(selected({"m-Q2_K.gguf", "m-Q4_0.gguf"}), "m-Q4_0.gguf");
  EXPECT_EQ(selected({"m-Q8_0.gguf", "m-Q2_K.gguf"}), "m-Q2_K.gguf");
}

TEST(Selection, CompanionFilesAreNotModels) {
  EXPECT_TRUE(models({"mmproj-F16.gguf", "m.mmproj-Q8_0.gguf", "imatrix_x.gguf", "m-imatrix.gguf",
                      "MTP/mtp-m-Q4_0.gguf"})
                  .empty());
  EXPECT_EQ(models({"m-MTP-Q4_0.gguf", "m-imatrix-Q8_0.gguf"}).size(), 2U);
}

TEST(Selection, ASplitModelNeedsEveryPart) {
  EXPECT_EQ(selected({"Q8/m-Q8_0-00002-of-00002.gguf", "Q8/m-Q8_0-00001-of-00002.gguf"}),
            "Q8/m-Q8_0-00001-of-00002.gguf");
  EXPECT_EQ(selected({"m-00001-of-00003.gguf", "m-00003-of-00003.gguf"}), "nothing");
  EXPECT_TRUE(models({"config.json", "tokenizer.json", "model-00001-of-00002.safetensors"}).empty());
  EXPECT_EQ(models({"config.json", "tokenizer.json", "model.safetensors-00001-of-00001.safetensors"}).size(),
            1U);
}

TEST(Selection, EveryModelHasANameThatSelectsIt) {
  const std::vector<ModelFiles> all =
      models({"a-Q4_0.gguf", "b-Q4_0.gguf", "m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf", "m.Q8_0.gguf",
              "my model.gguf", ".gguf", "-of-.gguf", "config.json", "tokenizer.json", "model.safetensors"});
  ASSERT_EQ(all.size(), 9U);
  for (const ModelFiles& model : all)
    EXPECT_EQ(select_model(all, name_of("a/b", all, model)), &model) << model.entry;
}

TEST(Paths, OnlyPrintableOnesThatStayInsideAreSafe) {
  for (const char* path : {"m.gguf", "a/b c/模型..gguf", ".gitattributes"})
    EXPECT_TRUE(is_safe_path(path)) << path;
  for (const char* path :
       {"", "/m", "..", "../m", "a/../../m", "./m", "a//m", "a/", "..\\m", "a\nb", "\x1b[m", "\xC2\x9Bm"})
    EXPECT_FALSE(is_safe_path(path)) << path;
}

}  // namespace
}  // namespace quoll
